// ROWS rows of the input, normed as they are read if the launcher binds a norm. Needs shared/reduce.wgsl,
// unless `each_reads_all` has every thread take the statistics by itself.

const EIGHTS = {{ EIGHTS }}u;

@group(0) @binding({{ at.input }}) var<storage, read> input: array<{{ operand }}8>;
#if norm
// Gains, then biases.
@group(0) @binding({{ at.norm }}) var<storage, read> norm: array<Eight>;
#endif
#if at.kept
// Receives the normed rows, which are the residual of a post-norm layer.
@group(0) @binding({{ at.kept }}) var<storage, read_write> kept: array<Eight>;
#endif

// A row and its statistics.
struct Source {
    at: u32,
    mean: f32,
    scale: f32,
}

fn centred(source: Source, eight: u32) -> Eight {
    let values = from_{{ operand }}(input[source.at + eight]);
#if norm == "layer" and WIDTH % 8
    // Padding must stay zero.
    let column = eight * 8u + vec4u(0u, 1u, 2u, 3u);
    let real = Eight(vec4f(column < vec4u({{ WIDTH }}u)), vec4f(column + 4u < vec4u({{ WIDTH }}u)));
    return values - real * source.mean;
#elif norm == "layer"
    return Eight(values[0] - source.mean, values[1] - source.mean);
#else
    return values;
#endif
}

fn read_input(source: Source, eight: u32) -> Eight {
    let values = centred(source, eight);
#if norm
    let gains = norm[eight];
    let biases = norm[EIGHTS + eight];
    return Eight(fma(values[0] * source.scale, gains[0], biases[0]), fma(values[1] * source.scale, gains[1], biases[1]));
#else
    return values;
#endif
}

var<private> sources: array<Source, {{ ROWS }}>;

// Fills `sources`. The whole workgroup must call it. Rows past the end repeat the last one.
fn open_rows(first_row: u32) {
#for r in range(ROWS)
    sources[{{ r }}] = Source(min(first_row + {{ r }}u, count - 1u) * EIGHTS, 0.0, 1.0);
#endfor
#for four in range(ROWS) | batch(4)
#for statistic in ({"layer": ["mean", "scale"], "rms": ["scale"]}[norm] if norm else [])
    {
        var sums = vec4f();
        for (var eight = {{ "0u" if each_reads_all else "me.index" }}; eight < EIGHTS; eight += {{ 1 if each_reads_all else THREADS }}u) {
#for r in four
            let values{{ r }} = centred(sources[{{ r }}], eight);
#if statistic == "mean"
            sums[{{ r % 4 }}] += sum4(values{{ r }}[0] + values{{ r }}[1]);
#else
            sums[{{ r % 4 }}] += sum4(add_products(vec4f(), values{{ r }}, values{{ r }}));
#endif
#endfor
        }
        let means = {{ "sums" if each_reads_all else "workgroup_sum(sums)" }} / {{ WIDTH }}.0;
        let results = {{ "means" if statistic == "mean" else "inverseSqrt(means + params.epsilon)" }};
#for r in four
        sources[{{ r }}].{{ statistic }} = results[{{ r % 4 }}];
#endfor
    }
#endfor
#endfor
#if at.kept
    if me.group.x == 0u {
        for (var eight = me.index; eight < EIGHTS; eight += {{ THREADS }}u) {
#for r in range(ROWS)
            kept[sources[{{ r }}].at + eight] = read_input(sources[{{ r }}], eight);
#endfor
        }
    }
#endif
}
