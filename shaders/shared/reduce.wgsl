// Reductions over a workgroup of THREADS, a power of two. Every thread must call them, and every thread gets the result.

#macro reduction(name, type, combine, within_subgroup)
#if subgroups
// Subgroups have at least four lanes.
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ THREADS // 4 }}>;

fn {{ name }}(value: {{ type }}) -> {{ type }} {
    var result = {{ within_subgroup }}(value);
    if me.subgroups > 1u {
        if me.lane == 0u {
            {{ name }}_parts[me.subgroup] = result;
        }
        workgroupBarrier();
        result = {{ name }}_parts[0];
        for (var part = 1u; part < me.subgroups; part++) {
            result = {{ combine }}(result, {{ name }}_parts[part]);
        }
        workgroupBarrier();
    }
    return result;
}
#else
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ THREADS }}>;

// Two rounds: eight threads each fold an eighth, then everyone folds those.
fn {{ name }}(value: {{ type }}) -> {{ type }} {
    var result = value;
    {{ name }}_parts[me.index] = value;
    workgroupBarrier();
    if me.index < 8u {
        for (var part = me.index + 8u; part < {{ THREADS }}u; part += 8u) {
            result = {{ combine }}(result, {{ name }}_parts[part]);
        }
        {{ name }}_parts[me.index] = result;
    }
    workgroupBarrier();
    result = {{ name }}_parts[0];
    for (var part = 1u; part < 8u; part++) {
        result = {{ combine }}(result, {{ name }}_parts[part]);
    }
    workgroupBarrier();
    return result;
}
#endif
#endmacro

struct Best {
    value: f32,
    index: u32,
}

// Ties go to the lower index, as in PyTorch.
fn better(a: Best, b: Best) -> Best {
    let second = b.value > a.value || (b.value == a.value && b.index < a.index);
    return Best(select(a.value, b.value, second), select(a.index, b.index, second));
}

fn add(a: vec4f, b: vec4f) -> vec4f {
    return a + b;
}

#if subgroups
fn subgroup_best(own: Best) -> Best {
    let top = subgroupMax(own.value);
    return Best(top, subgroupMin(select(0xffffffffu, own.index, own.value == top)));
}
#endif

{{ reduction("workgroup_sum", "vec4f", "add", "subgroupAdd") }}
{{ reduction("workgroup_max", "f32", "max", "subgroupMax") }}
{{ reduction("workgroup_best", "Best", "better", "subgroup_best") }}

// The logarithm of a sum of exponentials, kept as a peak and a sum relative to it.
struct LogSum {
    peak: f32,
    sum: f32,
}

fn log_sum_add(total: LogSum, values: vec4f) -> LogSum {
    let peak = max(total.peak, max4(values));
    return LogSum(peak, total.sum * exp(total.peak - peak) + sum4(exp(values - peak)));
}

fn workgroup_log_sum(own: LogSum) -> f32 {
    let peak = workgroup_max(own.peak);
    return peak + log(workgroup_sum(vec4f(own.sum * exp(own.peak - peak), 0.0, 0.0, 0.0)).x);
}
