//! naga must translate each shader for every back end, including the variants that only other GPUs get.

use headwise::Device;
use headwise::harness::hooks::{self, Capabilities, Cooperative};
use headwise::harness::kernels::{AttentionCase, Case, Finish, LinearCase, Pattern};
use naga::back::{hlsl, msl, spv};
use naga::valid::{ValidationFlags, Validator};

use crate::kernels::{PATTERNS, product};

/// Returns the shader's bytes of workgroup memory. DX12 has no cooperative matrices, and Metal takes only its own form.
fn assert_translates(source: &str, for_metal: bool) -> usize {
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let mut validator = Validator::new(ValidationFlags::all(), naga::valid::Capabilities::all());
    let info = validator.validate(&module).unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let title = source.lines().next().unwrap();
    let cooperative = source.contains("wgpu_cooperative_matrix");

    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None).expect(title);
    if for_metal || !cooperative {
        let options = msl::Options { lang_version: (2, 3), ..Default::default() };
        msl::write_string(&module, &info, &options, &Default::default()).expect(title);
    }
    if !cooperative {
        let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
        hlsl::Writer::new(&mut String::new(), &options, &Default::default()).write(&module, &info, None).expect(title);
    }

    let used = module.global_variables.iter().filter(|(handle, _)| !info.get_entry_point(0)[*handle].is_empty());
    let shared = used.filter(|(_, variable)| variable.space == naga::AddressSpace::WorkGroup);
    shared.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()) as usize).sum()
}

pub fn assert_compiled_shaders_translate(device: &Device) {
    let metal = device.info().backend == "metal";
    for source in hooks::compiled_shaders(device).unwrap() {
        assert_translates(&source, metal);
    }
}

#[test]
fn the_variants_of_other_gpus_translate_and_fit_their_workgroup_memory() {
    let gpu = |matrices: Option<(usize, usize)>, subgroups, kibibytes: usize| Capabilities {
        software: false,
        subgroups,
        cooperative: matrices.map(|(size, subgroup)| Cooperative { size, subgroup, scalar_tiles: size == 8 }),
        workgroup_bytes: kibibytes << 10,
        max_binding: 128 << 20,
    };
    // NVIDIA, AMD, Apple, matrices within WebGPU's limits, DX12, and WebGPU's least.
    let gpus = [
        gpu(Some((16, 32)), true, 48),
        gpu(Some((16, 64)), true, 64),
        gpu(Some((8, 32)), true, 32),
        gpu(Some((16, 32)), true, 16),
        gpu(None, true, 32),
        gpu(None, false, 16),
    ];
    let mut cases: Vec<Box<dyn Case>> = Vec::new();
    for [rows, outputs] in [[1, 8200], [8, 50], [20, 50], [130, 400], [515, 700]] {
        cases.push(Box::new(LinearCase { norm: Some(false), finish: Finish::Heads, ..product(rows, outputs, 136) }));
    }
    cases.push(Box::new(product(20, 8, 2050)));
    let attention = |pattern, head_size, decoding| {
        Box::new(AttentionCase {
            lengths: vec![if decoding { 600 } else { 9 }],
            heads: 1,
            key_heads: 1,
            head_size,
            causal: false,
            decoding,
            pattern,
        }) as _
    };
    cases.extend(PATTERNS.map(|pattern| attention(pattern, 64, false)));
    cases.extend(
        [32, 80, 128, 256]
            .into_iter()
            .flat_map(|size| [false, true].map(|decoding| attention(Pattern::Full, size, decoding))),
    );

    // Four heads to a workgroup, in workgroups so few that they get many threads.
    cases.push(Box::new(AttentionCase {
        lengths: vec![1100, 1, 1, 1],
        heads: 32,
        key_heads: 8,
        head_size: 8,
        causal: true,
        decoding: true,
        pattern: Pattern::Full,
    }));

    let device = Device::shared().unwrap();
    let mut cooperative = 0;
    for (capabilities, case) in gpus.into_iter().flat_map(|gpu| cases.iter().map(move |case| (gpu, case))) {
        for source in hooks::planned_shaders(&device, capabilities, &**case).unwrap() {
            let bytes =
                assert_translates(&source, capabilities.cooperative.is_some_and(|matrices| matrices.scalar_tiles));
            assert!(bytes <= capabilities.workgroup_bytes, "{case:?} takes {bytes} bytes with {capabilities:?}");
            cooperative += usize::from(source.contains("coop_mat16x16"));
        }
    }
    assert!(cooperative >= 20);
}
