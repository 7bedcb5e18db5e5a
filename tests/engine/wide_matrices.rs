//! The kernels as NVIDIA and AMD get them, with 16×16 matrices, which no software driver has.
//! Their matrix operations are rewritten as plain loops, so that all the code around those runs.

use std::io::Write;

use headwise::KernelPath;
use headwise::harness::hooks::{self, Capabilities, Cooperative};
use headwise::harness::kernels::{AttentionCase, Case, Finish, LinearCase, Pattern};

use crate::kernels::{poisoned, product};
use crate::paths;

/// An operand says where its elements lie in a tile. The lanes of a subgroup share out the elements of a sum.
const MATRICES: &str = "
struct Operand { tile: u32, at: u32, down: u32, across: u32 }
alias Sums = array<f32, 64>;

fn by_rows(tile: u32, at: u32, stride: u32) -> Operand { return Operand(tile, at * 4u, stride * 4u, 1u); }
fn by_columns(tile: u32, at: u32, stride: u32) -> Operand { return Operand(tile, at * 4u, 1u, stride * 4u); }

fn element(operand: Operand, row: u32, column: u32) -> f32 {
    let at = operand.at + row * operand.down + column * operand.across;
    return f32(tile_quad(operand.tile, at / 4u)[at % 4u]);
}

fn coopMultiplyAdd(left: Operand, right: Operand, before: Sums) -> Sums {
    var sums = before;
    for (var term = me.lane * 16u; term < 4096u; term += select(1u, me.lanes * 16u - 15u, term % 16u == 15u)) {
        sums[term / 16u / me.lanes] += element(left, term / 256u, term % 16u) * element(right, term % 16u, term / 16u % 16u);
    }
    return sums;
}

fn coopStoreT(stored: Sums, corner: u32, stride: u32) {
    var sums = stored;
    for (var at = me.lane; at < 256u; at += me.lanes) {
        TARGET[corner + at / 16u * stride + at % 16u] = sums[at / me.lanes];
    }
}
";

fn with_plain_loops(source: String) -> String {
    if !source.contains("coop_mat16x16") {
        return source;
    }
    let (mut tiles, mut target) = (Vec::new(), "");
    let mut rewritten = String::new();
    for line in source.lines().filter(|line| !line.contains("coop_mat16x16")) {
        if let Some((start, call)) = line.split_once("coopLoad") {
            let order = if call.starts_with('T') { "by_rows" } else { "by_columns" };
            let (tile, rest) = call.split_once('&').unwrap().1.split_once('[').unwrap();
            if !tiles.contains(&tile) {
                tiles.push(tile);
            }
            let tile = tiles.iter().position(|known| *known == tile).unwrap();
            rewritten += &format!("{start}{order}({tile}u, {}\n", rest.replace(']', ""));
        } else if let Some((_, element)) = line.split_once("let corner = &") {
            let index;
            (target, index) = element.split_once('[').unwrap();
            rewritten += &format!("let corner = {}\n", index.replace(']', ""));
        } else {
            rewritten += &format!("{line}\n");
        }
    }
    let choices = tiles.iter().enumerate().map(|(index, tile)| format!("if tile == {index}u {{ return {tile}[at]; }}"));
    let choices: String = choices.collect();
    rewritten += &format!("fn tile_quad(tile: u32, at: u32) -> vec4<f16> {{ {choices} return vec4<f16>(); }}");
    rewritten + &MATRICES.replace("TARGET", target)
}

#[test]
fn products_and_attention_are_right_with_matrices_of_sixteen() {
    // An adapter without f16 and subgroups cannot stand in. CI requires one that has them.
    if !paths().contains(&KernelPath::Cooperative) {
        // Past the capture of test output.
        return writeln!(std::io::stderr(), "NOT RUN: the 16×16 kernels need a cooperative path").unwrap();
    }
    let device = poisoned(KernelPath::Cooperative);
    hooks::rewrite_shaders(&device, with_plain_loops);
    let attention = |lengths: &[usize], head_size, pattern| AttentionCase {
        lengths: lengths.to_vec(),
        heads: 2,
        key_heads: 1,
        head_size,
        causal: pattern == Pattern::Full,
        decoding: false,
        pattern,
    };
    // With the subgroups of NVIDIA, or of AMD: a small, a middle and a large tile, and a split.
    let cases: [(usize, &dyn Case); 7] = [
        (32, &LinearCase { finish: Finish::Heads, ..product(37, 20, 150) }),
        (64, &product(70, 2040, 40)),
        (32, &product(130, 8130, 12)),
        (32, &product(20, 9, 2090)),
        (32, &attention(&[150, 5], 64, Pattern::Full)),
        // Within 32 KiB this head leaves room for only sixteen keys.
        (32, &attention(&[45], 128, Pattern::Full)),
        (64, &attention(&[70], 40, Pattern::Shaw { reach: 3 })),
    ];
    for (subgroup, case) in cases {
        let cooperative = Some(Cooperative { size: 16, subgroup, scalar_tiles: false });
        let capabilities = Capabilities { cooperative, ..hooks::capabilities(&device) };
        let planned = hooks::planned_shaders(&device, capabilities, case).unwrap();
        assert!(planned.iter().any(|source| source.contains("coop_mat16x16")), "{case:?}");
        assert_eq!(hooks::check(&device, capabilities, true, case), Ok(()), "{case:?}");
    }
}
