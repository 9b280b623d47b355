//! Waits out a 429 for as long, and as often, as `huggingface_hub` does.

use std::sync::atomic::AtomicBool;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Error;

const MAX_WAITS: u32 = 5;
/// The hub counts requests in windows of five minutes, so a longer wait is no ordinary limit.
const MAX_SECONDS: u64 = 600;
/// The longest wait when the server names none.
const MAX_GUESSED_SECONDS: u64 = 8;
const POLL: Duration = Duration::from_millis(50);

/// The seconds until the limit ends, by the headers `ratelimit` and `retry-after`.
pub(super) fn seconds_left(ratelimit: Option<&str>, retry_after: Option<&str>) -> Option<u64> {
    // A quota looks like `"api";r=0;t=55`, with the requests that remain and the time until it is renewed.
    let used_up = |quota: &str| {
        let field = |name| {
            quota.split(';').find_map(|field| {
                let (key, value) = field.split_once('=')?;
                value.trim().parse::<u64>().ok().filter(|_| key.trim() == name)
            })
        };
        field("t").filter(|_| field("r") == Some(0))
    };
    let by_quota = ratelimit.and_then(|quotas| quotas.split(',').filter_map(used_up).max());
    by_quota.or_else(|| retry_after?.trim().parse().ok())
}

/// How many seconds to wait after `waits` earlier waits for one request, or `None` to give up.
fn pause(seconds_left: Option<u64>, waits: u32) -> Option<u64> {
    match seconds_left {
        _ if waits >= MAX_WAITS => None,
        // The server has rounded its figure.
        Some(seconds) => (seconds <= MAX_SECONDS).then(|| seconds + 1),
        None => Some(MAX_GUESSED_SECONDS.min(1 << waits)),
    }
}

/// Makes `request` until it gets past the limit, and tells the user of each wait.
pub(super) fn wait_out<T>(
    cancel: &AtomicBool,
    request: impl Fn() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut waits = 0;
    loop {
        let result = request();
        let Err(Error::RateLimited { host, seconds }) = &result else { return result };
        let Some(seconds) = pause(*seconds, waits) else { return result };
        waits += 1;
        tracing::warn!(
            "{host} has had too many requests; waiting {seconds} s to try again ({waits} of {MAX_WAITS})"
        );
        let end = Instant::now() + Duration::from_secs(seconds);
        while Instant::now() < end {
            Error::check(cancel)?;
            sleep(POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_used_up_quota_comes_before_retry_after() {
        for (ratelimit, retry_after, seconds) in [
            (Some(r#""api";r=0;t=55"#), Some("3"), Some(55)),
            (Some(r#""api" ; r = 0 ; t = 55"#), None, Some(55)),
            (Some(r#""api";r=9;t=200, "pages";r=0;t=7"#), None, Some(7)),
            (Some(r#""api";r=1;t=55"#), Some("3"), Some(3)),
            (Some("nonsense"), Some(" 3 "), Some(3)),
            (None, Some("Wed, 21 Oct 2015 07:28:00 GMT"), None),
            (None, Some("-1"), None),
        ] {
            assert_eq!(seconds_left(ratelimit, retry_after), seconds, "{ratelimit:?}");
        }
    }

    #[test]
    fn waits_are_bounded_in_number_and_length() {
        let pauses = |seconds| Vec::from_iter((0..).map_while(|waits| pause(seconds, waits)));
        assert_eq!(pauses(None), [1, 2, 4, 8, 8]);
        assert_eq!(pauses(Some(300)), [301; 5]);
        assert!(pauses(Some(601)).is_empty() && pauses(Some(u64::MAX)).is_empty());
    }
}
