//! These need a GPU, or Mesa's software driver (on Debian, mesa-vulkan-drivers).

use std::cell::RefCell;

use reprise_check::{Scope, Subject};
use reprise_formats::DType;
use reprise_gpu::{Gpu, Traits};

#[test]
fn a_report_names_what_a_faulty_driver_gets_wrong() {
    let rewrite_shader = |source: String| {
        let inexact = source.replace("totals[0] + sums[0]", "totals[0] + sums[0] * 1.000001");
        inexact.replace("return x * p.a;", "return x;")
    };
    let gpu = Gpu::open_adjusted(0, |traits| Traits { rewrite_shader, ..traits }).unwrap();
    let (scope, report) =
        (Scope { dtypes: vec![DType::Q4K], has_benchmark: false }, RefCell::new(String::new()));
    let print = |text: &str| {
        report.borrow_mut().push_str(text);
        Ok(())
    };
    let failures = Subject::from(gpu).report(&scope, &|_| (), &print).unwrap();
    let report = report.into_inner();
    assert_eq!(
        (failures, report.matches("**Failed:** Elementwise in a batch of").count()),
        (4, 3),
        "{report}"
    );
    assert!(
        report.contains("steps of 6 and of 30 tokens\n- Equal bits in any batch: 0 of 1 pass"),
        "{report}"
    );
}
