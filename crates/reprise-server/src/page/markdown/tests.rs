use super::*;

fn rendered(text: &str) -> Rendered {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread
            .spawn_scoped(scope, || render(text, &mut Highlighter::new()))
            .unwrap()
            .join()
            .unwrap()
    })
}

/// Elements as `tag[children]`, with a class as `.class`. A formula shows only its text.
fn spell(nodes: &[Node]) -> String {
    let one = |node: &Node| match node {
        Node::Text(text) => text.clone(),
        Node::Element(Element { tag, children, .. }) if tag == "math" => {
            format!("math[{}]", text_of(children))
        }
        Node::Element(Element { tag, attributes, children }) => {
            let class = attributes.get("class").map_or(String::new(), |it| format!(".{it}"));
            format!("{tag}{class}[{}]", spell(children))
        }
    };
    nodes.iter().map(one).collect()
}

fn text_of(nodes: &[Node]) -> String {
    let one = |node: &Node| match node {
        Node::Text(text) => text.clone(),
        Node::Element(element) => text_of(&element.children),
    };
    nodes.iter().map(one).collect()
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let got = Vec::from_iter(cases.iter().map(|(text, _)| spell(&rendered(text).blocks)));
    let wrong = cases.iter().zip(&got).filter(|((_, expected), got)| expected != got);
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn what_is_no_markup_stays_as_it_is_written() {
    let texts = [
        "2*3*4 and 2 * 3 * 4",
        "a*b*c",
        "x**2 + y**2 is 2**3**4",
        "(a+b)*c*d and f(x)*g(x)*h(x)",
        "f(*args, **kwargs), *.txt and *.md",
        "__init__, self.__class__.__name__, pkg/__init__.py and __FILE__",
        "snake_case_name and _private",
        r"C:\Users\me\.config and D:\a\_b\#c\(d)",
        r"C:\Program Files\App\.settings, \\server\share\.x and %APPDATA%\.y",
        "$5 and $10, $5-$10, US$3 or US$4",
        "$HOME/$USER, $a.$b and ${A}${B}",
        "Revenue ($) and cost ($), 5 $ - 6 $, \"$1\" or \"$@\", a=$(date);b=$(pwd)",
        r"..\..\src, .\.venv\x, src\_private\a and \d+\.\d+",
        "*.py and *.txt, or src/*.rs and lib/*.c",
        "π*r*r",
        "[Ann]: Hello\n[^1]: Smith",
        "Example:\n    def f():\n        return",
        "~5 to ~10, or a ~b~ c",
        "Vec<String> &amp; <b onclick=x>a</b> &#60;",
        "[a](javascript:alert(1)), ![b](data:image/png;base64,AA), [c](/metrics) and <mailto:a@example.org>",
        "\u{FDD0}0\u{FDD1} and \u{FDD1}",
    ];
    let expected = texts.map(|text| format!("p[{text}]"));
    check(&Vec::from_iter(texts.into_iter().zip(expected.iter().map(String::as_str))));
}

#[test]
fn markup_is_still_markup() {
    check(&[
        ("**2*3*4** is *so* ***big***", "p[strong[2*3*4] is em[so] em[strong[big]]]"),
        (
            "**H**yper**T**ext, __two words__, ~~no~~",
            "p[strong[H]yperstrong[T]ext, strong[two words], del[no]]",
        ),
        ("这是**重点**。", "p[这是strong[重点]。]"),
        (r"\*a\*, \$x\$, 1\. and \[1\]", "p[*a*, $x$, 1. and [1]]"),
        ("**$5** to **$10**", "p[strong[$5] to strong[$10]]"),
        ("# a\n- [x] b\n\n---", "h2[a]ul[li[☑ b]]hr[]"),
        (
            "See https://example.org/a_(b)/__c__. (http://example.org)",
            "p[See a[https://example.org/a_(b)/__c__]. (a[http://example.org])]",
        ),
        ("[a *b*](https://example.org) ![c](https://example.org/i)", "p[a[a em[b]] a[c]]"),
        ("<script>\n```\na\n\nb\n```\n*c*", "p[<script>]pre[code[a\n\nb\n]]p[em[c]]"),
        (
            "**优点：**快，是**“重点”**的，**결과(a)**는 Python**编程**",
            "p[strong[优点：]快，是strong[“重点”]的，strong[결과(a)]는 Pythonstrong[编程]]",
        ),
        (r"snake\_case, *a*.b", "p[snake_case, em[a].b]"),
        (
            "![](https://example.org) https://example.org/München https://example.org/北京。",
            "p[a[https://example.org] a[https://example.org/München] a[https://example.org/北京]。]",
        ),
        ("- Joe: $$\n- Ann: $$", "ul[li[Joe: $$]li[Ann: $$]]"),
        (
            "| a ($) | b ($) |\n|-|-|\n| $$ | $$ |\n| $$$ |P(A|B) |\n|c|",
            "table[thead[tr[th[a ($)]th[b ($)]]]tr[td[$$]td[$$]]tr[td[$$$]td[P(A|B)]]tr[td[c]td[]]]",
        ),
    ]);
}

#[test]
fn code_keeps_every_character() {
    check(&[
        ("a\n\n    if *b*:\n        __c__ $d$\n", "p[a]pre[code[if *b*:\n    __c__ $d$\n]]"),
        ("- a\n  ```\n  $$b$$ \u{FDD0}\n  ```", "ul[li[apre[code[$$b$$ \u{FDD0}\n]]]]"),
        (r"`$a$ | C:\b\.c &amp;` ``a`b``", r"p[code[$a$ | C:\b\.c &amp;] code[a`b]]"),
        (
            "|a|b|\n|-|-:|\n|`c | d`|`e\\|f`<br>$|x|$|",
            "table[thead[tr[th[a]th.end[b]]]tr[td[code[c | d]]td.end[code[e|f]\nmath[|x|]]]]",
        ),
        (
            "```Python\nreturn 'a' # b",
            "pre[code[span.keyword[return] span.string['a'] span.comment[# b]]]",
        ),
    ]);
    let code = format!("let a = \"é\"; // b\n\t<c d='1'>\n{}\nend\n", "x ".repeat(600));
    let languages = [
        "rust",
        "js",
        "jsx",
        "typescript",
        "html",
        "shell",
        "toml",
        "c++",
        "csharp",
        "golang",
        "sql",
        "none",
    ];
    let blocks = rendered(&languages.map(|it| format!("```{it}\n{code}```\n")).concat()).blocks;
    assert_eq!(text_of(&blocks), code.repeat(languages.len()));
}

#[test]
fn formulas_become_mathml() {
    check(&[
        (
            r"$a_1 * b_2$, \(x^2\), $ y_1 $ and the $n$th",
            "p[math[a1∗b2], math[x2], math[y1] and the math[n]th]",
        ),
        ("\\[\na\n=\nb\n- c\n\\]", "p[math[a=b−c]]"),
        ("$$\n\\begin{aligned} a &< b \\\\\n+ c \\end{aligned}\n$$", "p[math[a<b+c]]"),
        ("> $$\n> a\n> $$", "blockquote[p[math[a]]]"),
        ("1. a\n   \\[ \\boxed{\\frac{1}{2}} \\]", "ol[li[a\nmath[12]]]"),
        (r"$5 for $\text{<b>}$", "p[$5 for math[<b>]]"),
        (r"$ x $ is $5% + 6\%$", "p[math[x] is math[5%+6%]]"),
        ("\\begin{align*}\na \\\\[4pt]\nb\n\\end{align*}", "p[math[ab]]"),
        ("```math\na\n```", "math[a]"),
        (r"$\nonsense{a}$", r"p[code[$\nonsense{a}$]]"),
    ]);
}

#[test]
fn the_commands_that_the_converter_lacks_are_supplied() {
    check(&[
        (r"$\textcolor{red}{a} \mbox{b} \tag{1}$", "p[math[ab(1)]]"),
        (r"$\sum_{\substack{a \\ b}}$", "p[math[∑ab]]"),
        (r"$$\begin{split} a &= b \end{split}$$", "p[math[a=b]]"),
    ]);
    let boxed = maths::mathml(r"\boxed{a} b", false).unwrap();
    assert_eq!(spell(&boxed.children), "mrow.boxed[mi[a]]mi[b]");
}

#[test]
fn a_growing_text_keeps_what_was_settled() {
    let text = "a\n\n1. b\n\n2. c\n\n   d\n\n$$\ne\n- f\n$$\n\n```\ng\n\nh\n```\n\n    i\n\n    j\n\n|k|\n|-|\n\nl\n===\n\nm\n";
    let (mut highlighter, mut shown, mut start) = (Highlighter::new(), Vec::new(), 0);
    for end in 1..=text.len() {
        let Rendered { mut blocks, settled } = render(&text[start..end], &mut highlighter);
        shown.extend(blocks.drain(..settled.blocks));
        start +=
            text[start..].split_inclusive('\n').take(settled.lines).map(str::len).sum::<usize>();
        assert_eq!(
            spell(&shown) + &spell(&blocks),
            spell(&render(&text[..end], &mut highlighter).blocks)
        );
    }
    assert_eq!(&text[start..], "m\n");
}

#[test]
fn deep_nesting_keeps_its_text() {
    let formulas = [r"\sqrt", "{", "x^{", r"\left(", r"\frac1"]
        .map(|it| format!("$${}deep$$", it.repeat(4000 / it.len())));
    let blocks =
        ["> ", "- ", "*a ", "![", r"\( ", "$$a", "`` `"].map(|it| it.repeat(20_000) + "deep");
    for text in formulas.iter().chain(&blocks) {
        assert!(text_of(&rendered(text).blocks).contains("deep"), "{}", &text[..20]);
    }
}
