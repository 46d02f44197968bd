use std::process::Command;

use super::{Found, Rewritten, rewrite};

const VALUE: &str = "it's  \"$(echo ran)\" `echo ran`; * \\ $HOME\nEND";

/// `@V@` is the reference.
fn rewritten(code: &str) -> Result<Rewritten, String> {
    rewrite(code, |rest| rest.starts_with("@V@").then(|| (3, Found::Variable("V".into()))))
}

fn prints(code: &str, value: &str) -> String {
    let code = rewritten(code).unwrap().code;
    let ran = Command::new("sh").args(["-c", &code]).env("V", value).output().unwrap();
    String::from_utf8(ran.stdout).unwrap()
}

#[test]
fn a_value_arrives_as_data_in_every_kind_of_quote() {
    let cases = [
        ("printf %s @V@", "@V@"),
        ("printf %s '@V@'", "@V@"),
        ("printf %s \"@V@\"", "@V@"),
        ("printf %s a@V@b'c@V@d'\"e@V@f\"@V@@V@", "a@V@bc@V@de@V@f@V@@V@"),
        ("printf %s \"it's @V@\" 'a \"@V@\"' \\'@V@", "it's @V@a \"@V@\"'@V@"),
        ("printf %s \"$(printf %s '@V@' \"@V@\" @V@)\"", "@V@@V@@V@"),
        ("x=`printf %s '@V@'`; printf %s \"$x\"", "@V@"),
        ("printf %s \"$(case a in a) printf %s '@V@';; esac) '@V@'\"", "@V@ '@V@'"),
        ("# don't @V@\nprintf %s a#'@V@' ${#1}", "a#@V@0"),
        ("printf %s \"${NOTHING:-@V@}\" ${NOTHING:-'@V@'}", "@V@@V@"),
        ("printf %s \"$@V@\" \"\\\\@V@\"", "$@V@\\@V@"),
        ("cat <<END\nit's \"@V@\" $(printf %s '@V@')\nEND\nprintf %s '@V@'", "it's \"@V@\" @V@\n@V@"),
        ("cat <<'END' | cat\n$HOME `id` \\ @V@\nEND", "$HOME `id` \\ @V@\n"),
        ("cat <<-\"A\"; cat <<\\B\n\t@V@\n\tA\n$x@V@\nB\n", "@V@\n$x@V@\n"),
        ("cat <<'END'\n$HOME isn't expanded\nEND\nprintf %s @V@", "$HOME isn't expanded\n@V@"),
        ("sh -c 'printf %s @V@ \"@V@\"'", "@V@@V@"),
        ("sh -ec \"printf %s '@V@'\"", "@V@"),
        ("eval 'printf %s @V@'", "@V@"),
    ];
    for (code, printed) in cases {
        assert_eq!(prints(code, VALUE), printed.replace("@V@", VALUE), "{code}");
    }
}

#[test]
fn only_a_number_gets_into_a_sum() {
    assert_eq!(prints("echo $(( (@V@ << 1) + 1 ))", "20"), "41\n");
    assert_eq!(prints("echo $(( @V@ + 1 )); echo went on", "x=5"), "");
}

#[test]
fn a_program_that_reads_its_arguments_as_code_is_named() {
    let evaluator = |code| rewritten(code).unwrap().evaluator;
    assert_eq!(evaluator("ssh web1 'tail @V@'").as_deref(), Some("ssh"));
    assert_eq!(evaluator("sudo bash -c \"echo $PWD @V@\"").as_deref(), Some("bash"));
    assert_eq!(evaluator("python3 <<END\nprint('@V@')\nEND").as_deref(), Some("python3"));
    assert_eq!(evaluator("echo \"echo @V@\" | sudo sh -e").as_deref(), Some("sh"));
    assert_eq!(evaluator("cat <<END | bash\necho @V@\nEND").as_deref(), Some("bash"));
    assert_eq!(evaluator("ssh web1 uptime; echo @V@ | sha256sum"), None);
}

#[test]
fn the_code_of_a_second_shell_reads_the_variable_itself() {
    for start in ["bash -euo pipefail -c", "timeout -k1 5s sh -c", "flock -n lock -c", "trap"] {
        let Rewritten { code, evaluator } = rewritten(&format!("{start} 'echo @V@'")).unwrap();
        assert_eq!((code, evaluator), (format!("{start} 'echo \"$V\"'"), None));
    }
}

#[test]
fn quotes_that_cannot_be_followed_are_an_error_only_around_a_reference() {
    assert_eq!(rewritten("echo '@V@").unwrap_err(), "has a `'` that is never closed");
    assert_eq!(rewritten(&format!("{}@V@", "$(".repeat(999))).unwrap_err(), "is nested too deeply");
    assert_eq!(rewritten("echo 'a").unwrap().code, "echo 'a");
}
