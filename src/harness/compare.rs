//! Comparisons that NaN cannot pass.

use serde_json::Value;

/// The first difference, in words.
pub type Verdict = Result<(), String>;

/// Every value must be within `tolerance` times the largest expected one.
pub fn values(what: &str, got: &[f32], expected: &[f64], tolerance: f64) -> Verdict {
    if got.len() != expected.len() || got.is_empty() {
        return Err(format!("{what} has {} values, not {}", got.len(), expected.len()));
    }
    let limit = tolerance * expected.iter().fold(0.0f64, |peak, value| peak.max(value.abs()));
    let close = |index: &usize| (f64::from(got[*index]) - expected[*index]).abs() <= limit;
    match (0..got.len()).find(|index| !close(index)) {
        Some(index) => {
            Err(format!("{what}: value {index} is {}, not {:.7} ± {limit:.1e}", got[index], expected[index]))
        }
        None => Ok(()),
    }
}

/// All that `expected` has must be in `got`. Floats may differ by `tolerance`, relative to their size above one.
pub fn json(path: &str, got: &Value, expected: &Value, tolerance: f64) -> Verdict {
    let same = match (got, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            return fields
                .iter()
                .try_for_each(|(key, field)| json(&format!("{path}.{key}"), &got[key], field, tolerance));
        }
        (Value::Array(got), Value::Array(items)) if got.len() == items.len() && !items.iter().all(Value::is_u64) => {
            let mut pairs = got.iter().zip(items).enumerate();
            return pairs.try_for_each(|(index, (got, item))| json(&format!("{path}[{index}]"), got, item, tolerance));
        }
        (Value::Number(got), Value::Number(wanted)) if wanted.is_f64() => {
            let pair = got.as_f64().zip(wanted.as_f64());
            pair.is_some_and(|(got, wanted)| (got - wanted).abs() <= tolerance * wanted.abs().max(1.0))
        }
        _ => got == expected,
    };
    if same { Ok(()) } else { Err(format!("{path} is {got}, not {expected}")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn nan_and_missing_values_fail() {
        assert!(super::values("x", &[1.0, 2.0], &[1.0, 2.0001], 1e-3).is_ok());
        assert!(super::values("x", &[1.0, f32::NAN], &[1.0, 2.0], 1e9).is_err());
        assert!(super::values("x", &[1.0], &[f64::NAN], 1e9).is_err());
        assert!(super::values("x", &[], &[], 1e9).is_err());
        assert!(super::json("x", &json!({"score": f32::NAN}), &json!({"score": 0.5}), 1e9).is_err());
        assert!(super::json("x", &json!({}), &json!({"ids": [1]}), 1e9).is_err());
    }
}
