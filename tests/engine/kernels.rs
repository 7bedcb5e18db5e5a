//! Each kernel against its f64 reference, on awkward shapes, on every path.

use headwise::harness::hooks::{self, Capabilities, Cooperative};
use headwise::harness::kernels::{
    Activation, AttentionCase, Case, Finish, LinearCase, Operation, Pattern, RowwiseCase,
};
use headwise::{Device, KernelPath};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{open, paths, portability, seeded};

pub fn poisoned(path: KernelPath) -> Device {
    open(|options| (options.kernels, options.poisoned) = (Some(path), true))
}

fn assert_right(device: &Device, capabilities: Capabilities, case: &dyn Case) {
    assert_eq!(hooks::check(device, capabilities, true, case), Ok(()), "{case:?} with {capabilities:?}");
}

/// Each path gets other cases, since every new shape costs a software driver a compilation.
fn on_every_path<C: Case>(cases: u32, strategy: &impl Strategy<Value = C>) {
    for (seed, &path) in (0..).zip(paths()) {
        let device = poisoned(path);
        let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..seeded(cases) });
        let result = runner.run(&(strategy, prop::bool::weighted(0.75)), |(case, half)| {
            hooks::check(&device, hooks::capabilities(&device), half, &case).map_err(TestCaseError::fail)
        });
        result.unwrap_or_else(|failure| panic!("on the {path} path: {failure}"));
        portability::assert_compiled_shaders_translate(&device);
    }
}

#[test]
fn linear_layers() {
    use Activation::{Gelu, GeluTanh, Identity, Relu, Silu, Tanh};
    let activation = || select(vec![Identity, Relu, Gelu, GeluTanh, Silu, Tanh]);
    let finish = prop_oneof![
        activation().prop_map(Finish::Store),
        activation().prop_map(Finish::Gate),
        Just(Finish::Add),
        Just(Finish::Heads)
    ];
    let shapes = (select(vec![1, 2, 3, 7, 9, 31, 33, 65]), 1..300usize, 1..100usize, any::<Option<bool>>(), finish);
    on_every_path(
        8,
        &shapes.prop_map(|(rows, inputs, outputs, norm, finish)| LinearCase { rows, inputs, outputs, norm, finish }),
    );
}

#[test]
fn rowwise_kernels() {
    use Operation::{Embed, LayerNorm, LogSoftmax, Pool, RmsNorm, Softmax};
    for operation in [LayerNorm, RmsNorm, Softmax, LogSoftmax, Embed, Pool] {
        on_every_path(2, &(1..20usize, 2..1100usize).prop_map(|(rows, width)| RowwiseCase { operation, rows, width }));
    }
}

pub const PATTERNS: [Pattern; 7] = [
    Pattern::Full,
    Pattern::Cross,
    Pattern::Window(5),
    Pattern::Bias { reach: 9 },
    Pattern::Shaw { reach: 3 },
    Pattern::Blocks { size: 6 },
    Pattern::Linformer { slots: 11 },
];

#[test]
fn attention_over_ragged_batches() {
    for pattern in PATTERNS {
        let may_be_causal =
            matches!(pattern, Pattern::Full | Pattern::Window(_) | Pattern::Bias { .. } | Pattern::Shaw { .. });
        let shapes = (prop::collection::vec(1..150usize, 2..4), 1..3usize, 1..3usize, 3..20usize, any::<bool>());
        let case = |(lengths, key_heads, group, head_size, causal): (_, usize, usize, _, bool)| AttentionCase {
            lengths,
            heads: key_heads * group,
            key_heads,
            head_size,
            causal: causal && may_be_causal,
            decoding: false,
            pattern,
        };
        on_every_path(1, &shapes.prop_map(case));
    }
}

#[test]
fn attention_against_a_cache_with_split_keys() {
    let lengths = prop::collection::vec(prop_oneof![1..40usize, 600..1300usize], 2..5);
    let case = |(lengths, head_size, pattern)| AttentionCase {
        lengths,
        heads: 4,
        key_heads: 2,
        head_size,
        causal: pattern != Pattern::Cross,
        decoding: true,
        pattern,
    };
    on_every_path(4, &(lengths, 3..42usize, select(PATTERNS[..5].to_vec())).prop_map(case));
}

#[test]
fn heads_that_share_keys_read_them_together() {
    // Enough work for a GPU to bundle them, and five heads, which two bundles of three overshoot.
    let lengths = (1..40).chain([1100]).collect();
    let case = AttentionCase {
        lengths,
        heads: 10,
        key_heads: 2,
        head_size: 20,
        causal: true,
        decoding: true,
        pattern: Pattern::Bias { reach: 9 },
    };
    for &path in paths().iter().filter(|&&path| path != KernelPath::Cooperative) {
        let device = poisoned(path);
        assert_right(&device, hooks::capabilities(&device), &case);
        assert!(hooks::compiled_shaders(&device).unwrap().iter().any(|source| source.contains("let query2 =")));
        portability::assert_compiled_shaders_translate(&device);
    }
}

pub fn product(rows: usize, outputs: usize, inputs: usize) -> LinearCase {
    LinearCase { rows, inputs, outputs, norm: None, finish: Finish::Add }
}

#[test]
fn the_tiles_of_large_products() {
    for &path in paths().iter().filter(|&&path| path != KernelPath::Subgroup) {
        let device = poisoned(path);
        // Long rows, many columns, and a middle and a large tile.
        for case in [product(2, 9, 4500), product(1, 8201, 20), product(200, 1601, 70), product(1030, 1601, 70)] {
            assert_right(&device, hooks::capabilities(&device), &case);
        }
    }
}

#[test]
fn long_products_of_few_tiles_are_split_and_merged() {
    for &path in paths().iter().filter(|&&path| matches!(path, KernelPath::Cooperative | KernelPath::Baseline)) {
        let device = poisoned(path);
        // Shares of unequal length, the last of which ends within a step.
        let case = LinearCase { finish: Finish::Gate(Activation::Silu), ..product(70, 37, 2090) };
        assert_right(&device, hooks::capabilities(&device), &case);
        let merges = |source: &&String| source.starts_with("// Adds up the shares");
        assert_eq!(hooks::compiled_shaders(&device).unwrap().iter().filter(merges).count(), 1);
        portability::assert_compiled_shaders_translate(&device);
    }
}

/// Apple's tiles and workgroup size. An adapter with narrower subgroups runs them, with some to spare.
#[test]
fn matrix_units_with_scalar_tiles_and_wide_workgroups() {
    let path = paths().iter().find(|&&path| path == KernelPath::Cooperative).unwrap_or(&paths()[0]);
    let device = poisoned(*path);
    let mut capabilities = hooks::capabilities(&device);
    capabilities.cooperative =
        capabilities.cooperative.map(|own| Cooperative { subgroup: own.subgroup.max(32), scalar_tiles: true, ..own });
    let pattern = Pattern::Shaw { reach: 3 };
    let attention = AttentionCase {
        lengths: vec![150, 5],
        heads: 2,
        key_heads: 1,
        head_size: 40,
        causal: true,
        decoding: false,
        pattern,
    };
    assert_right(&device, capabilities, &attention);
    assert_right(&device, capabilities, &product(37, 50, 150));
}

#[test]
fn matrices_split_across_bindings() {
    for &path in paths() {
        let device = open(|options| (options.kernels, options.max_binding) = (Some(path), Some(16 << 10)));
        let case = LinearCase {
            finish: Finish::Heads,
            norm: Some(false),
            ..product(if path == KernelPath::Subgroup { 1 } else { 9 }, 70, 100)
        };
        assert_right(&device, hooks::capabilities(&device), &case);
    }
}

#[test]
fn more_rows_than_a_grid_axis_holds() {
    let device = poisoned(KernelPath::Baseline);
    for operation in [Operation::LayerNorm, Operation::Embed] {
        assert_right(&device, hooks::capabilities(&device), &RowwiseCase { operation, rows: 66_000, width: 5 });
    }
}
