use crate::support::Sandbox;

const TEXT: &str = include_str!("../../../../LICENSE-APACHE");

#[test]
fn a_model_does_not_diverge_from_itself() {
    let line = "perplexity MODEL - --reference MODEL --window 32 --windows 2 --json";
    let figures = Sandbox::new().pipe(line, TEXT).json();
    assert_eq!(figures["scored_tokens"], 30);
    assert_eq!(figures["perplexity"], figures["reference_perplexity"]);
    assert_eq!(figures["kl_divergence"]["value"], 0.0);
    assert_eq!(figures["same_top_token"]["value"], 1.0);
}

#[test]
fn a_text_that_fills_no_window_is_refused() {
    Sandbox::new().pipe("perplexity MODEL -", "short").refuses("a smaller --window");
}

/// The figures are from `llama-perplexity -c 128 --chunks 4 --no-escape` on the same files.
#[test]
fn the_figures_are_llama_cpps() {
    let line = "perplexity MODEL/../gemma3/model.gguf - --reference MODEL/model.gguf -c 128 --windows 4 --json";
    let figures = Sandbox::new().pipe(line, TEXT).json();
    for (name, value, error) in [
        ("perplexity", 2645.5454, 681.86759),
        ("reference_perplexity", 4389.5002, 601.89355),
        ("kl_divergence", 5.450749, 0.099528),
    ] {
        let is_near = |key: &str, wanted: f64| {
            (figures[name][key].as_f64().unwrap() / wanted - 1.0).abs() < 1e-3
        };
        assert!(is_near("value", value) && is_near("error", error), "{figures}");
    }
}
