//! Transfers that break, servers that refuse, and who gets the token.

use std::fs;
use std::sync::atomic::Ordering;
use std::time::Duration;

use reprise_hub::{Error, Query};

use crate::mock::*;

fn fault_in_storage(mock: &Mock, fault: impl Fn(&Request, &mut Response) + Send + 'static) {
    mock.fault(move |request, response| {
        if request.to_storage {
            fault(request, response);
        }
    });
}

fn plant_partial(mock: &Mock, bytes: &[u8]) {
    mock.plant(&format!("blobs/{}.incomplete", sha256(&contents(WEIGHTS))), bytes);
}

#[test]
fn a_mirror_that_lists_only_branches_delivers() {
    let mock = Mock::new(&MODEL);
    mock.state().lists_only_main = true;
    assert_holds(&mock.resolve(REPO).unwrap(), &MODEL);
}

#[test]
fn the_list_of_a_branch_that_has_moved_is_not_stored() {
    let (mock, mut is_listed) = (Mock::new(&MODEL), false);
    mock.state().lists_only_main = true;
    mock.fault(move |request, response| {
        is_listed |= request.path.contains("/tree/main");
        if is_listed && request.path.contains("/revision/") {
            response.body = format!(r#"{{"sha": "{}"}}"#, "2".repeat(40)).into();
        }
    });
    assert_says(mock.resolve(REPO), "another commit");
    assert!(!mock.cached("trees").exists());
}

#[test]
fn a_connection_that_keeps_breaking_still_delivers() {
    let mock = Mock::new(&MODEL);
    fault_in_storage(&mock, |_, response| response.cut = Some(200));
    assert_holds(&mock.resolve(REPO).unwrap(), &MODEL);
    assert_eq!(mock.offsets(), [0, 200, 400, 600, 800]);
}

#[test]
fn a_stalled_download_times_out_and_the_next_run_resumes_it() {
    let mut mock = Mock::new(&["m.gguf"]);
    fault_in_storage(&mock, |request, response| {
        (response.cut, response.stall) = (Some(400 - request.offset), true);
    });
    let patient = std::mem::replace(&mut mock.hub.timeout, Duration::from_secs(1));
    assert_says(mock.resolve(REPO), "timed out");
    assert_holds(&mock.snapshot(), &[]);

    mock.hub.timeout = patient;
    mock.state().fault = None;
    mock.requests();
    let mut reports = Vec::new();
    mock.watch(|p| reports.push((p.file.to_owned(), p.done, p.total))).unwrap();
    assert_holds(&mock.snapshot(), &["m.gguf"]);
    assert_eq!(mock.offsets(), [400]);
    assert_eq!(reports[0], ("m.gguf".into(), 400, 1000));
    assert_eq!(reports.pop().unwrap(), ("m.gguf".into(), 1000, 1000));
}

#[test]
fn any_leftover_partial_file_ends_in_the_right_bytes() {
    let whole = contents(WEIGHTS);
    for (partial, offsets) in
        [(&whole[..], &[][..]), (&[0; 10], &[10, 0]), (&[0; 1000], &[0]), (&[0; 1001], &[0])]
    {
        let mock = Mock::new(&MODEL);
        plant_partial(&mock, partial);
        assert_holds(&mock.resolve(REPO).unwrap(), &MODEL);
        assert_eq!(mock.offsets(), offsets);
    }
}

#[test]
fn a_server_without_ranges_restarts_the_file_but_not_for_ever() {
    let mock = Mock::new(&MODEL);
    fault_in_storage(&mock, |_, response| {
        *response = Response { cut: Some(500), ..Response::new(200, contents(WEIGHTS)) };
    });
    assert!(matches!(mock.resolve(REPO), Err(Error::Network { .. })));
    fault_in_storage(&mock, |_, response| *response = Response::new(200, contents(WEIGHTS)));
    assert_holds(&mock.resolve(REPO).unwrap(), &MODEL);
}

#[test]
fn wrong_bytes_never_enter_the_cache() {
    for (length, words) in [(1000, "wrong checksum"), (999, "wrong size"), (1001, "wrong size")] {
        let mock = Mock::new(&["m.gguf"]);
        fault_in_storage(&mock, move |_, response| response.body = vec![0; length]);
        assert_says(mock.resolve(REPO), words);
        assert_eq!(count_files(&mock.cached("blobs")) + count_files(&mock.snapshot()), 0);
    }
}

#[test]
fn a_small_file_is_verified_by_its_git_id() {
    let mock = Mock::new(&[]);
    mock.state().files.insert("tokenizer.json".into(), "hello\n".into());
    mock.fault(|request, response| {
        if request.path.contains("/resolve/") {
            response.body = "jello\n".into();
        }
    });
    assert_says(mock.ask(Query { text_only: true, ..Query::new(REPO) }), "wrong checksum");
    mock.state().fault = None;
    mock.resolve_text();
    // From `echo hello | git hash-object --stdin`.
    let id = "ce013625030ba8dba906f756967f9e9ca394464a";
    assert!(fs::read_to_string(mock.cached(&format!("trees/{COMMIT}.json"))).unwrap().contains(id));
}

#[test]
fn a_cancelled_download_resumes() {
    let mock = Mock::new(&["m.gguf"]);
    fault_in_storage(&mock, |_, response| response.cut = Some(600));
    let result = mock.watch(|now| mock.hub.cancel.store(now.done == 600, Ordering::Relaxed));
    assert!(matches!(result, Err(Error::Cancelled)));
    mock.hub.cancel.store(false, Ordering::Relaxed);
    mock.resolve(REPO).unwrap();
    assert_holds(&mock.snapshot(), &["m.gguf"]);
    assert_eq!(mock.offsets(), [0, 600]);
}

#[test]
fn only_the_hub_gets_the_token() {
    let mut mock = Mock::new(&MODEL);
    mock.hub.token = Some("secret".into());
    mock.resolve(REPO).unwrap();
    let requests = mock.requests();
    assert!(requests.iter().any(|request| request.to_storage));
    for request in requests {
        assert_eq!(request.token.as_deref(), (!request.to_storage).then_some("secret"));
    }
}

#[test]
fn a_renamed_repository_is_followed_with_the_token() {
    let mut mock = Mock::new(&MODEL);
    mock.hub.token = Some("secret".into());
    mock.fault(|request, response| {
        if request.path.contains("owner/old") {
            let location = request.path.replace("owner/old", REPO);
            *response = Response::new(307, "").with("location", location);
        }
    });
    assert_holds(&mock.resolve("owner/old").unwrap(), &MODEL);
    assert!(mock.requests().iter().all(|request| request.to_storage || request.token.is_some()));
}

#[test]
fn the_proxy_is_used_unless_the_host_is_exempt() {
    for (no_proxy, tunnelled) in [("other.test", true), ("other.test, 127.0.0.1", false)] {
        let mut mock = Mock::new(&["tokenizer.json"]);
        mock.hub.proxy = Some(mock.hub.endpoint.clone());
        mock.hub.no_proxy = no_proxy.into();
        assert_holds(&mock.resolve_text(), &["tokenizer.json"]);
        assert!(mock.requests().iter().all(|request| request.tunnelled == tunnelled));
    }
}

#[test]
fn a_gated_repository_says_where_to_ask_and_works_once_granted() {
    for names in [&MODEL[..], &["m.gguf"]] {
        let mock = Mock::new(names);
        mock.state().false_hash = Some("*".repeat(64));
        mock.fault(|request, response| {
            if request.path.contains("/resolve/") {
                *response = Response::new(401, "").with("x-error-code", "GatedRepo");
            }
        });
        assert_says(mock.resolve(REPO), &format!("terms at {}/{REPO}", mock.hub.endpoint));
        assert!(!mock.cached("trees").exists());
        mock.state().false_hash = None;
        mock.state().fault = None;
        mock.resolve(REPO).unwrap();
        assert_holds(&mock.snapshot(), names);
    }
}

#[test]
fn each_refusal_names_its_remedy() {
    let mock = Mock::new(&MODEL);
    assert_says(mock.resolve("owner/other"), "no such repository or it is private");
    let invalid = "Invalid credentials in Authorization header";
    for (status, header, value, words) in [
        (404, "x-error-code", "RepoNotFound", "check the spelling"),
        (401, "x-error-message", invalid, "token is not valid"),
        (403, "x-error-message", "Disabled", "status 403: Disabled"),
        (429, "retry-after", "3600", "run again in 3600 s"),
        (503, "retry-after", "60", "run again later"),
        (302, "location", "main", "more than 10 redirects"),
        (200, "content-type", "text/html", "HF_ENDPOINT"),
    ] {
        mock.fault(move |_, response| *response = Response::new(status, "<p>").with(header, value));
        assert_says(mock.resolve(REPO), words);
    }
    assert_eq!(fs::read_dir(mock.home.path()).unwrap().count(), 0);
}

#[test]
fn a_rate_limit_is_waited_out_wherever_it_strikes() {
    let limited =
        [("/revision/", "ratelimit", r#""api";r=0;t=0"#), ("/resolve/", "retry-after", "0")];
    for (place, header, value) in limited {
        let (mock, mut is_first) = (Mock::new(&["m.gguf"]), true);
        mock.fault(move |request, response| {
            if request.path.contains(place) && std::mem::take(&mut is_first) {
                *response = Response::new(429, "").with(header, value);
            }
        });
        mock.resolve(REPO).unwrap();
        assert_holds(&mock.snapshot(), &["m.gguf"]);
    }
}

#[test]
fn the_wait_for_a_rate_limit_can_be_cancelled() {
    let mock = Mock::new(&MODEL);
    let cancel = mock.hub.cancel.clone();
    mock.fault(move |_, response| {
        *response = Response::new(429, "").with("retry-after", "600");
        cancel.store(true, Ordering::Relaxed);
    });
    assert!(matches!(mock.resolve(REPO), Err(Error::Cancelled)));
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn bad_settings_are_named() {
    let mut mock = Mock::new(&MODEL);
    mock.hub.proxy = Some("not an address".into());
    assert_says(mock.resolve(REPO), "HTTPS_PROXY");
    mock.hub.token = Some("two\nlines".into());
    assert_says(mock.resolve(REPO), "HF_TOKEN");
    mock.hub.endpoint = "not an address".into();
    assert_says(mock.resolve(REPO), "HF_ENDPOINT must be");
    assert!(mock.requests().is_empty());
}
