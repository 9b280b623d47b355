//! LaTeX as MathML, which browsers draw themselves.

use std::sync::LazyLock;

use math_core::{LatexToMathML, MathCoreConfig, MathDisplay};
use regex::Regex;

use super::Element;

/// A longer formula is shown as it is written. That bounds its nesting too.
const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 64;
/// What could lead elsewhere, or pass for a part of the page.
const DROPPED_ATTRIBUTES: [&str; 3] = ["class", "href", "id"];

/// Commands that models use and the converter lacks. It has no frames either, so a colour that nobody asks for stands for one.
const MACROS: [(&str, &str); 3] = [
    ("boxed", r"{\color{CarnationPink}{#1}}"),
    ("textcolor", r"{\color{#1}#2}"),
    ("substack", r"\begin{subarray}{c}#1\end{subarray}"),
];
const BOXED_STYLE: &str = "color:#FC81BC;";

/// Extra room between rows, which the converter would print.
static SPACING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\\\\[[0-9.-]+[a-z]{2}\]").expect("the pattern is valid"));

static CONVERTER: LazyLock<LatexToMathML> = LazyLock::new(|| {
    let macros = MACROS.map(|(name, body)| (name.into(), body.into())).into();
    LatexToMathML::new(MathCoreConfig { macros, ..MathCoreConfig::default() })
        .expect("the macros are valid")
});

/// There is none if the formula has a mistake or an unknown command.
pub fn mathml(latex: &str, is_block: bool) -> Option<Element> {
    if latex.len() > MAX_BYTES {
        return None;
    }
    let mut latex = latex.replace("{split}", "{aligned}").replace(r"\mbox", r"\text");
    // Models mean a percent sign, and not a comment.
    latex = SPACING.replace_all(&latex.replace(r"\%", "%").replace('%', r"\%"), r"\\").into();
    if latex.contains(r"\tag") && !latex.contains(r"\begin") {
        latex = format!(r"\begin{{equation}}{latex}\end{{equation}}");
    }
    let display = if is_block { MathDisplay::Block } else { MathDisplay::Inline };
    let converted = CONVERTER.convert_with_local_state(&latex, display).ok()?;
    element(roxmltree::Document::parse(&converted.mathml).ok()?.root_element(), 0)
}

fn element(node: roxmltree::Node<'_, '_>, depth: usize) -> Option<Element> {
    let mut own = Element::new(node.tag_name().name());
    let attributes = node.attributes().filter(|it| !DROPPED_ATTRIBUTES.contains(&it.name()));
    own.attributes.extend(attributes.map(|it| (it.name().into(), it.value().into())));
    if node.attribute("style") == Some(BOXED_STYLE) {
        own.attributes = [("class".into(), "boxed".into())].into();
    }
    for child in node.children() {
        match child.is_element() {
            true if depth >= MAX_DEPTH => return None,
            true => own.add(element(child, depth + 1)?),
            false => own.add_text(child.text().unwrap_or_default()),
        }
    }
    Some(own)
}
