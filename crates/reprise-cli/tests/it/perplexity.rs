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
