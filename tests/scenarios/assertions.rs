//! Assertions that the scenarios share. Each one prints what it found when it fails.

use serde_json::Value;
use ssdrig_tests::number;

#[track_caller]
pub fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "no \"{words}\" in: {text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, words: &str) {
    assert!(!text.contains(words), "unexpected \"{words}\" in: {text}");
}

/// Asserts that `value` differs from `expected` by less than `tolerance`, which is a share of
/// `expected`: 0.02 allows 2%.
#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    let relative_error = (number(value) / expected - 1.0).abs();
    assert!(relative_error < tolerance, "{value} is not within {tolerance} of {expected}");
}
