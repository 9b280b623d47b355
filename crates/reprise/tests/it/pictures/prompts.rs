//! Where pictures may stand in a chat, how many tokens they get, and which are refused.

use reprise::Tool;

use super::*;

fn count(model: &Model, request: &ChatRequest, spelling: &str) -> usize {
    let placeholder = model.tokenizer().encode_fragment(spelling).unwrap()[0];
    model.encode_chat(request).unwrap().iter().filter(|&&token| token == placeholder).count()
}

/// A black BMP file.
fn bitmap(width: u32, height: u32) -> Vec<u8> {
    let len = (3 * width).next_multiple_of(4) * height;
    let words = [54 + len, 0, 54, 40, width, height, 24 << 16 | 1, 0, len, 0, 0, 0, 0];
    [b"BM".to_vec(), words.map(u32::to_le_bytes).concat(), vec![0; len as usize]].concat()
}

#[test]
fn a_cap_and_low_detail_hold_for_pictures_of_any_shape() {
    for (name, placeholder, cap, low) in [
        ("idefics3", "<image>", 50, 16),
        ("qwen3_vl", "<|image_pad|>", 300, 256),
        ("qwen3_vl", "<|image_pad|>", 1, 1),
        ("gemma4_unified", "<|image|>", 100, 70),
        ("mistral3", "[IMG]", 30, 30),
    ] {
        let model = loader(name).image_tokens(cap).load().unwrap();
        let engine = engine(&model, pool(&model, 2048));
        for (width, height) in [(1, 1), (60_000, 1), (2, 9_000), (640, 480), (33, 500)] {
            let mut picture = part(bitmap(width, height));
            for (detail, most) in [("auto", cap), ("low", low)] {
                picture["image_url"]["detail"] = detail.into();
                let request = request([user(json!([picture]))]);
                let tokens = count(&model, &request, placeholder);
                assert!((1..=most).contains(&tokens), "{name}, {width} by {height}: {tokens}");
                assert!(width != 640 || 4 * tokens > most, "{name} uses only {tokens} of {most}");
                answer(&engine, &request);
            }
        }
    }
    assert_refused(loader("gemma3").image_tokens(63).load(), &["image_tokens is 63", "64 or more"]);
    assert_refused(Model::loader(fixture("llama")).image_tokens(64).load(), &["reads only text"]);
}

#[test]
fn a_template_that_knows_only_text_gets_its_pictures_all_the_same() {
    let usual = seeing("qwen3_vl");
    for content in
        ["{{ '' + m.content }}", "{{ m.content }}", "{{ m.content if m.content is string }}"]
    {
        let template = "{% for m in messages %}<|im_start|>{{ m.role }}\nCONTENT<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n";
        let model =
            loader("qwen3_vl").chat_template(template.replace("CONTENT", content)).load().unwrap();
        assert!(alone(&model, &two_pictures()) == alone(&usual, &two_pictures()), "{content}");
    }
}

#[test]
fn pictures_in_results_follow_their_calls_whatever_order_they_came_in() {
    let model = seeing("qwen3_vl");
    let call =
        |id| json!({"id": id, "type": "function", "function": {"name": "look", "arguments": {}}});
    let result = |id, name| {
        Message::new("tool", "Done.").with_field("tool_call_id", id).with_picture(file(name))
    };
    let chat = |results: [Message; 2]| {
        let calls = Message::assistant("").with_field("tool_calls", json!([call("a"), call("b")]));
        let request = request([Message::user("Look twice."), calls].into_iter().chain(results));
        with(request, |it| it.tools = vec![Tool::new("look", json!({"type": "object"}))])
    };
    let in_order = chat([result("a", "wide.png"), result("b", "tall.png")]);
    assert_eq!(count(&model, &in_order, "<|image_pad|>"), 152 + 84);
    assert_eq!(model.render_chat(&in_order).unwrap().matches("<|vision_end|>Done.").count(), 2);
    let next = |request: &ChatRequest| logits(&mut holding(fresh(&model, &[]), request));
    assert!(next(&in_order) == next(&chat([result("b", "tall.png"), result("a", "wide.png")])));
    assert!(next(&in_order) != next(&chat([result("a", "tall.png"), result("b", "wide.png")])));
}

#[test]
fn a_text_that_spells_a_marker_stays_text() {
    let model = seeing("idefics3");
    let request = question("wide.png", "<image><fake_token_around_image> picture0000");
    assert_eq!(count(&model, &request, "<image>"), 7 * 16);
    let prompt = model.tokenizer().decode(&model.encode_chat(&request).unwrap());
    assert!(
        prompt.contains("<fake_token_around_image><image><fake_token_around_image> picture0000")
    );
}

#[test]
fn a_bad_picture_is_named_and_leaves_the_context_as_it_was() {
    let (model, wide) = (seeing("gemma3"), file("wide.png"));
    let mut context = holding(fresh(&model, &[]), &question("tall.png", "Hm?"));
    let expected = logits(&mut context);
    let url = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    for (bad, words) in [
        (url("https://example.com/cat.png"), "is a URL"),
        (url("/etc/passwd"), "is a path"),
        (url("file:///etc/passwd"), "is a path"),
        (url("data:image/png;base64,*"), "not valid base64"),
        (json!({"type": "image"}), "has no data"),
        (with(part(&wide), |it| it["image_url"]["detail"] = "best".into()), "the detail \"best\""),
        (part("Dear Sir"), "PNG, JPEG"),
        (part(&wide[..wide.len() / 2]), "cut off"),
        (
            part(with(bitmap(1, 1), |it| {
                it[18..26].copy_from_slice(&[[0, 0xf0, 0, 0]; 2].concat())
            })),
            "pixels",
        ),
    ] {
        let request = request([Message::system("Hi."), user(json!([part(&wide), bad]))]);
        assert_refused(context.chat(&request).map(drop), &["picture 2 of messages[1] ", words]);
    }
    let many = |count| request([user(vec![part(bitmap(1, 1)); count].into())]);
    assert_refused(context.chat(&many(40)).map(drop), &["do not fit the context"]);
    assert_refused(context.chat(&many(501)).map(drop), &["picture 501 ", "may have 500"]);
    let bad_options = with(question("wide.png", "Hm?"), |it| it.options.logprobs = Some(99));
    assert_refused(context.chat(&bad_options).map(drop), &["logprobs"]);
    assert!(logits(&mut context) == expected);
    assert_refused(model.chat_options(&two_pictures()), &["Context::chat"]);
}

#[test]
fn a_model_that_cannot_see_refuses_a_question_with_a_picture_but_goes_on_from_an_old_one() {
    let asked = question("wide.png", "Hm?");
    assert_refused(
        load("llama").encode_chat(&asked),
        &["picture 1 of messages[0]", "reads only text"],
    );
    assert_refused(load("llama/model.gguf").encode_chat(&asked), &["mmproj"]);
    let later =
        with(asked, |it| it.messages.extend([Message::assistant("A cat."), Message::user("Why?")]));
    assert!(load("llama").render_chat(&later).unwrap().contains("[an image was left out"));
}

#[test]
fn a_url_that_has_been_answered_becomes_a_note_and_too_many_tokens_are_counted_exactly() {
    let (model, url) = (
        seeing("gemma3"),
        json!({"type": "image_url", "image_url": "https://example.com/cat.png"}),
    );
    let old = request([user(json!([url])), Message::assistant("A cat."), Message::user("Why?")]);
    assert!(model.render_chat(&old).unwrap().contains("[an image was left out: only its address"));

    let many = request([user(vec![part(bitmap(1, 1)); 100].into())]);
    let tokens = model.encode_chat(&many).unwrap().len();
    assert_refused(
        fresh(&model, &[]).chat(&many).map(drop),
        &[&format!("{tokens} tokens do not fit")],
    );
}

#[test]
fn pictures_of_many_shapes_come_to_as_many_tokens_as_in_transformers() {
    for name in SEEING {
        let model = seeing(name);
        let shapes: Vec<[u32; 3]> =
            serde_json::from_slice(&file(&format!("{name}/shapes.json"))).unwrap();
        assert!(shapes.len() > 30);
        for [width, height, expected] in shapes {
            let tokens =
                model.encode_chat(&request([user(json!([part(bitmap(width, height))]))])).unwrap();
            assert_eq!(tokens.len(), expected as usize, "{name}, {width} by {height}");
        }
    }
}

#[test]
fn gemma_4s_budget_can_be_raised_as_far_as_it_was_trained_for() {
    let request = request([user(json!([part(bitmap(640, 480))]))]);
    let tokens = [280, 560, 1120, 5000].map(|cap| {
        let model = loader("gemma4_unified/model.gguf").image_tokens(cap).load().unwrap();
        alone(&model, &request);
        count(&model, &request, "<|image|>")
    });
    assert_eq!(tokens, [19 * 14, 27 * 20, 38 * 28, 38 * 28]);
}
