// The activations of `kernels::Activation`. None grows its argument's magnitude, which the f16 bounds rely on.

// Metal's tanh gives NaN for large arguments.
fn safe_tanh(x: vec4f) -> vec4f {
    return tanh(clamp(x, vec4f(-10.0), vec4f(10.0)));
}

fn sigmoid(x: vec4f) -> vec4f {
    return 1.0 / (1.0 + exp(min(-x, vec4f(80.0))));
}

// The normal distribution function, by Abramowitz and Stegun's 7.1.26: off by less than 1e-7.
fn normal_cdf(x: vec4f) -> vec4f {
    let z = min(abs(x) * 0.70710678, vec4f(10.0));
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-z * z);
    return select(tail, 1.0 - tail, x > vec4f());
}

fn activate(x: vec4f) -> vec4f {
#if activation == "relu"
    return max(x, vec4f());
#elif activation == "gelu"
    return x * normal_cdf(x);
#elif activation == "gelu_tanh"
    let near = clamp(x, vec4f(-20.0), vec4f(20.0));
    return x * sigmoid(1.5957691216 * near * (1.0 + 0.044715 * near * near));
#elif activation == "silu"
    return x * sigmoid(x);
#elif activation == "tanh"
    return safe_tanh(x);
#else
    return x;
#endif
}
