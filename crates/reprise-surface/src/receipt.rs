//! Receipts and verdicts as JSON.

use reprise::{Receipt, Verdict};
use serde_json::{Value, json};

/// By way of its text, in which 0.8 is not widened to 0.800000011920929.
pub fn to_value(receipt: &Receipt) -> Value {
    serde_json::from_str(&receipt.to_json()).expect("a receipt is JSON")
}

/// `verified`, a `message`, and the fields of that kind of verdict.
pub fn verdict_json(verdict: &Verdict) -> Value {
    let (verified, message) = (verdict.is_verified(), verdict.to_string());
    match verdict {
        Verdict::Verified { tokens, text, is_complete, .. } => json!({
            "verified": verified, "message": message, "tokens": tokens, "text": text, "complete": is_complete,
        }),
        Verdict::OtherToken { index, found, expected, .. } => json!({
            "verified": verified, "message": message, "index": index, "found": found, "expected": expected,
        }),
        Verdict::OtherFingerprint { part, found, expected, .. } => json!({
            "verified": verified, "message": message, "part": part, "found": found, "expected": expected,
        }),
        _ => json!({ "verified": verified, "message": message }),
    }
}
