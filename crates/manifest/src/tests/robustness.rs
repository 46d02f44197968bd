//! No input panics, overflows the stack or grows without bound.

use super::accepted::EVERY_KEY;
use super::*;

fn refusal(text: &str) -> String {
    let problems = check(text).unwrap_err();
    problems.iter().for_each(|problem| drop(problem.render(false)));
    said(&problems)
}

#[test]
fn aliases_and_depth_are_bounded() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    assert!(refusal(&format!("a0: &a0 x\n{}", (1..30).map(level).collect::<String>())).contains("expand to too much"));
    let tower = |n: usize| format!("a{n}: &a{n} [[[[[[[[*a{}]]]]]]]]\n", n - 1);
    assert!(refusal(&format!("a0: &a0 x\n{}", (1..99).map(tower).collect::<String>())).contains("levels deep"));
    assert!(refusal(&"- ".repeat(50_000)).contains("levels deep"));
    refusal(&"[".repeat(100_000));
    refusal("a: &a [*a]");
}

#[test]
fn long_expressions_and_many_steps_are_bounded() {
    for link in ["1+", "(", "not ", "round.", "round|abs|", "1 if 1 else ", "-"] {
        for links in [100, 145, 240, 490, 7000] {
            let chain = link.repeat(links);
            refusal(&format!("{HEAD}env: {{ A: '{{{{ {chain}x }}}}' }}\nsteps: [{{ id: a, run: x, if: '{chain}x' }}]"));
        }
    }
    let steps = |count| (0..count).map(|n| format!("  - {{ id: s{n}, run: x }}\n")).collect::<String>();
    assert_eq!(clean(&format!("{HEAD}steps:\n{}", steps(500))).steps.len(), 500);
    assert!(refusal(&format!("{HEAD}steps:\n{}", steps(501))).contains("more than 500 steps"));
}

#[test]
fn a_damaged_manifest_is_accepted_or_explained() {
    let scraps = [
        "", "\n", "  ", "\t", ": ", "- ", "[", "}", "'", "\"", "*", "&a ", "!", "日本", "{{", "|", "? ", "~", "\u{1b}",
        ".",
    ];
    let scratch = Scratch::new();
    let mut seed = 1_usize;
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
        (seed >> 16) % bound
    };
    for _ in 0..500 {
        let mut text = EVERY_KEY.to_owned();
        for _ in 0..=below(2) {
            let start = text.floor_char_boundary(below(text.len()));
            let end = text.floor_char_boundary(start + below(6));
            text.replace_range(start..end, scraps[below(scraps.len())]);
        }
        scratch.write("x.yaml", &text);
        for problem in problems(scratch.load("x.yaml")) {
            assert!(!problem.render(false).contains('\x1b'), "{text}");
        }
    }
}
