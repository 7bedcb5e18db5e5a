// The first lines of a kernel on cooperative matrices of SIDE x SIDE.
enable f16;
enable wgpu_cooperative_matrix;
diagnostic(off, derivative_uniformity);

alias Left = coop_mat{{ SIDE }}x{{ SIDE }}<f16, A>;
alias Right = coop_mat{{ SIDE }}x{{ SIDE }}<f16, B>;
alias Sums = coop_mat{{ SIDE }}x{{ SIDE }}<f32, C>;

// `half8` as the matrix units want it; aligned, so that it is one load.
struct Halves {
    @align(16) low: vec4<f16>,
    high: vec4<f16>,
}
