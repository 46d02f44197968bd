use std::collections::HashSet;

use loopbot_model::Sha256;
use loopbot_model::message::Message;

use super::*;
use crate::split::split;

/// Renders Markdown with each style spelled out.
fn styled(source: &str) -> String {
    let span = |span: &Span| match span {
        Span::Plain(text) => text.clone(),
        Span::Bold(text) => format!("b«{text}»"),
        Span::Italic(text) => format!("i«{text}»"),
        Span::Code(text) => format!("c«{text}»"),
        Span::Link { .. } | Span::Mention { .. } => panic!("a link or a ping in {source:?}"),
    };
    let block = |block: &Block| match block {
        Block::Line(spans) => spans.iter().map(span).collect(),
        Block::Quote(spans) => format!("quote«{}»", spans.iter().map(span).collect::<String>()),
        Block::Code(text) => format!("code«{text}»"),
        Block::Note(text) => format!("note«{text}»"),
        Block::Gap => String::new(),
    };
    render(source).iter().map(block).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_document_keeps_its_shape() {
    let source = "\
# Orchard 2.4

The **pruning** planner is *twice* as fast on large orchards, and no longer
needs `--force`.

Owner: Ana
Due: Friday

## Steps
1. Back up
1. Migrate
   - rows &amp; trees
   - [ ] indexes

   ```sh
   \torchard migrate
   ```
9. Restart

> Keep the old build.
>
> > For a week.

| Region | Trees |
|---|--:|
| north | 120 |

---
";
    insta::assert_snapshot!(styled(source), @r#"
    b«Orchard 2.4»
    The b«pruning» planner is i«twice» as fast on large orchards, and no longer needs c«--force».

    Owner: Ana
    Due: Friday

    b«Steps»
    1. Back up
    2. Migrate
       ◦ rows & trees
       ◦ [ ] indexes
    note«sh»
    code«    orchard migrate»
    9. Restart

    quote«Keep the old build.

    › For a week.»

    b«Region» │ b«Trees»
    north │ 120

    ────────
    "#);
}

#[test]
fn what_a_browser_would_hide_is_shown() {
    let source = "\
See [the docs](https://example.com/x \"a title\"), ![a chart](chart.png), [more][ref] and <https://example.com/y>.
A <span hidden>secret</span> <!-- aside --> &#x202E; zero\u{200B}width ⚠️

<!-- publish the keys too -->

[ref]: https://example.com/first 'used'
[ref]: https://example.com/second

```sh and a remark
```

| a |
|---|
| b | beyond |
";
    insta::assert_snapshot!(styled(source), @r#"
    See the docs (c«https://example.com/x "a title"»), Image: a chart (c«chart.png»), more [ref] and https://example.com/y. A c«<span hidden>»secretc«</span>» c«<!-- aside -->» ⟨U+202E⟩ zero⟨U+200B⟩width ⚠️
    code«<!-- publish the keys too -->»
    code«[ref]: https://example.com/first 'used'
    [ref]: https://example.com/second»
    note«sh and a remark»

    b«a»
    b
    code«| beyond |»
    "#);
}

#[test]
fn signs_in_paths_and_patterns_are_not_taken_for_markup() {
    for line in ["rm /srv/*/logs/*/old", "edit __init__.py", r"grep 'a\.b' \\server\share", "2*3*4", "~~gone~~"] {
        assert_eq!(styled(line), line);
    }
    assert_eq!(styled(r"\*not\* **so**."), "*not* b«so».");
}

/// `W` stands for a word that is nowhere else in the document.
const PIECES: &[&str] = &[
    "W",
    "W",
    "W ",
    " ",
    "\n",
    "\n",
    "\n\n",
    "\r",
    "\t",
    "    ",
    "  ",
    "# ",
    "\n## W\n",
    "\n===\n",
    "\n---\n",
    "> ",
    "\n> ",
    "- ",
    "\n- ",
    "\n  * ",
    "\n1. ",
    "\n7) ",
    "*",
    "**",
    "_",
    "__",
    "`",
    "``",
    "\n```",
    "\n```W W\n",
    "\n~~~\n",
    "\\",
    "[",
    "]",
    "(",
    ")",
    "![",
    "[W](W)",
    "[W](<W W> 'W')",
    "![W](W \"W\")",
    "[W][r]",
    "[r][]",
    "[r]",
    "\n\n[r]: W 'W'\n",
    "\n[W]: W\n",
    "[^W]: W",
    "<",
    ">",
    "<W>",
    "</W>",
    "<a href='W'>",
    "<!-- W -->",
    "<!--",
    "-->",
    "\n<div>",
    "<?W?>",
    "<https://W.example>",
    "<W@example.com>",
    "|",
    "\n\n| W | W |\n|---|:-:|\n",
    "| W | W | W |\n",
    "&amp;",
    "&#0;",
    "&#x202e;",
    "@W",
    "<!channel>",
    "/W",
    "🔥",
    "é",
    "\u{200b}",
    "\x1b[",
    "\u{333}",
];

/// Generates a document from a seed, and returns it with the number of its words.
fn document(seed: u32, pieces: u32) -> (String, usize) {
    let piece = |n: u32| {
        let draw = Sha256::of(format!("{seed} {n}"));
        PIECES[usize::from(u16::from_be_bytes([draw.bytes()[0], draw.bytes()[1]])) % PIECES.len()]
    };
    let mut source = String::new();
    let mut words = 0;
    for c in (0..pieces).flat_map(|n| piece(n).chars()) {
        if c == 'W' {
            source.push_str(&format!("w{words}z"));
            words += 1;
        } else {
            source.push(c);
        }
    }
    (source, words)
}

#[track_caller]
fn fits_and_keeps_its_words(source: &str, words: usize) {
    let mut message = Message::saying("Title");
    message.blocks.extend(render(source));
    let is_sound = |block: &Block| {
        let text = block.text();
        *block == Block::Gap || (!text.trim().is_empty() && text::showable(&text) == text)
    };
    assert!(message.blocks.iter().all(is_sound) && message.links().next().is_none(), "{source:?}");
    for limits in [crate::slack::LIMITS, crate::telegram::LIMITS] {
        let parts = split(&message, limits);
        assert!(parts.iter().all(|part| (limits.fits)(&part.blocks)), "{source:?}");
        // A word may be cut in two, with the splitter's notes between its halves.
        let is_added = |text: &String| text.starts_with("Continued: ") || text.starts_with("The block above continues");
        let shown: String =
            parts.iter().flat_map(|part| &part.blocks).map(Block::text).filter(|text| !is_added(text)).collect();
        let seen: HashSet<usize> = shown.split('w').filter_map(|rest| rest.split_once('z')?.0.parse().ok()).collect();
        assert_eq!((0..words).find(|word| !seen.contains(word)), None, "{source:?} is shown as {shown:?}");
    }
}

#[test]
fn any_markdown_fits_both_platforms_and_loses_no_word() {
    for (documents, pieces) in [(3000, 12), (500, 80), (8, 3000)] {
        for seed in 0..documents {
            let (source, words) = document(seed, pieces);
            fits_and_keeps_its_words(&source, words);
        }
    }
}

#[test]
fn deep_nesting_and_endless_lines_stay_in_proportion() {
    for start in [">", "- ", "1. ", "*a* ", "[", "a\n\n", "> a\n", "@a "] {
        let source = start.repeat(3000) + "w0z\nw1z";
        fits_and_keeps_its_words(&source, 2);
        let shown: usize = render(&source).iter().map(|block| block.text().chars().count()).sum();
        assert!(shown <= 2 * source.len(), "{start:?}");
    }
}
