//! Fills values into shell text, so that each is exactly one word.
//!
//! A template is first rendered with a NUL in place of each value, which no command can hold. The text around the NULs is
//! then read as a shell would read it, and a value is filled in only where the shell is outside all quotes.

use std::sync::{Arc, Mutex, PoisonError};

use minijinja::machinery::{Token, tokenize};
use minijinja::{Error, ErrorKind, Value};

use super::{JINJA, Scope, Template, explain, for_a_shell};

const VALUE: char = '\0';
const RESERVED: &str = "case coproc do done elif else esac fi for function if in select then time until while";

impl Template {
    /// Says where a value of this command stands, if it is a place in which quotes would not protect it.
    pub fn check_command(&self) -> Result<(), String> {
        let piece = |token| match token {
            Token::TemplateData(text) => text,
            Token::VariableStart => "\0",
            _ => "",
        };
        let tokens = tokenize(&self.0, false, Default::default()).map_while(Result::ok);
        check_places(&tokens.map(|(token, _)| piece(token)).collect::<String>())
    }

    /// Renders a command, in which each value becomes exactly one shell word.
    pub fn render_command(&self, scope: &Scope) -> Result<String, String> {
        scope.refuse_altered(&self.0, |_| true)?;
        let values = Arc::new(Mutex::new(Vec::new()));
        let mut jinja = JINJA.clone();
        let seen = values.clone();
        jinja.set_formatter(move |out, state, value| {
            if value.is_undefined() {
                minijinja::escape_formatter(out, state, value)?;
            } else if value.is_none() {
                let why = "a value is not set; if an empty word is right then, add `| default('', true)`";
                return Err(Error::new(ErrorKind::InvalidOperation, why));
            }
            seen.lock().unwrap_or_else(PoisonError::into_inner).push(for_a_shell(value)?.to_string());
            Ok(write!(out, "{VALUE}")?)
        });
        jinja.add_filter("as_items", |value: Value| if value.as_str().is_some() { vec![value].into() } else { value });
        let source = with_whole_texts(&scope.source(&self.0));
        let text = jinja.render_str(&source, scope.values.clone()).map_err(explain)?;
        let values = values.lock().unwrap_or_else(PoisonError::into_inner);
        if values.iter().any(|value| value.contains(VALUE)) || text.matches(VALUE).count() != values.len() {
            return Err("a value holds a NUL character, or comes from a block of the template".into());
        }
        // Which text stands around a value can depend on an `if`, so `check` alone cannot be sure of it.
        check_places(&text).map_err(|place| format!("a value stands {place}"))?;
        let mut command = String::new();
        let mut end = 0;
        for ((at, _), value) in text.match_indices(VALUE).zip(values.iter()) {
            command += &text[end..at];
            end = at + 1;
            command += &if may_be_bare(value, &text[..at], &text[end..]) { value.clone() } else { quoted(value) };
        }
        Ok(command + &text[end..])
    }
}

/// Rewrites each `for`, so that it takes a lone text as one item. Jinja would take it apart into its letters.
fn with_whole_texts(source: &str) -> String {
    let (mut rewritten, mut end, mut depth) = (String::new(), 0, 0);
    let mut insert = |at: u32, text: &str| {
        rewritten.extend([&source[end..at as usize], text]);
        end = at as usize;
    };
    let mut tokens = tokenize(source, false, Default::default()).map_while(Result::ok);
    while let Some((token, _)) = tokens.next() {
        if matches!(token, Token::BlockStart)
            && matches!(tokens.next(), Some((Token::Ident("for"), _)))
            && let Some((_, mut last)) = tokens.find(|(token, _)| matches!(token, Token::Ident("in")))
        {
            insert(last.end_offset, " (");
            for (token, span) in tokens.by_ref() {
                match token {
                    Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
                    Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
                    Token::BlockEnd | Token::Ident("if" | "recursive") if depth == 0 => break,
                    _ => {}
                }
                last = span;
            }
            insert(last.end_offset, ") | as_items ");
        }
    }
    rewritten + &source[end..]
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-./:@%+,".contains(c)
}

/// Whether a value means only itself without quotes, between these two parts of a command.
fn may_be_bare(value: &str, before: &str, after: &str) -> bool {
    let is_in_the_word = |c| is_plain(c) || c == '=' || c == VALUE;
    let (earlier, later) = (before.trim_end_matches(is_in_the_word), after.trim_start_matches(is_in_the_word));
    let (prefix, suffix) = (&before[earlier.len()..], &after[..after.len() - later.len()]);
    // `2>file` is no word followed by a redirection, and `~name`, `$name` and `{a,b}` are expanded.
    let stands_alone = earlier.chars().next_back().is_none_or(|c| " \t\n;|&(<>".contains(c))
        && later.chars().next().is_none_or(|c| " \t\n;|&)".contains(c));
    let may_be_reserved = match (prefix, suffix) {
        ("", "") => RESERVED.split(' ').any(|word| word == value),
        _ => prefix.chars().chain(suffix.chars()).all(|c| c.is_ascii_lowercase() || c == VALUE),
    };
    let may_be_assigned_to = suffix.contains('=') && !prefix.contains('=');
    !value.is_empty() && value.chars().all(is_plain) && stands_alone && !may_be_reserved && !may_be_assigned_to
}

/// Quotes a word in the way that is easiest to read on a card.
pub(crate) fn quoted(word: &str) -> String {
    match word.contains('\'') && !word.contains(['"', '$', '`', '\\', '!']) {
        true => format!("\"{word}\""),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[derive(PartialEq)]
enum Open {
    DoubleQuote,
    Bracket,
}

/// Follows the shell's quoting. Where shells differ, or reading on would take a whole parser, it refuses all later values.
/// An error completes "a value stands ...".
fn check_places(text: &str) -> Result<(), String> {
    let refuse_in = |part: &str, place: &str| if part.contains(VALUE) { Err(place.to_owned()) } else { Ok(()) };
    let mut open = Vec::new();
    let mut starts_a_word = true;
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        let is_quoted = open.last() == Some(&Open::DoubleQuote);
        let give_up = |what: &str| refuse_in(rest, &format!("in or after {what}"));
        let up_to = |end: char| rest[1..].find(end).map_or(rest, |at| &rest[..at + 2]);
        let follows_a_bracket = text[..text.len() - rest.len()].ends_with(')') && !is_quoted;
        let mut taken = &rest[..c.len_utf8()];
        match c {
            // A subshell's `)` ends a word, and that of an expansion does not.
            '#' | '\\' if follows_a_bracket && starts_a_word => return give_up("a `#` or `\\` that follows `)`"),
            '\\' if rest.starts_with("\\\n") && !starts_a_word && !is_quoted => {
                return give_up("a word that is split over two lines");
            }
            '\\' => {
                taken = &rest[..rest.ceil_char_boundary(2)];
                refuse_in(taken, "right after a backslash")?;
            }
            '`' => return give_up("backquotes"),
            '$' if rest.starts_with("$\\\n") => return give_up("a word that is split over two lines"),
            '$' if rest.starts_with("$((") || rest.starts_with("${") => {
                let Some(whole) = simple_expansion(rest) else { return give_up("a nested `${ }` or `$(( ))`") };
                taken = whole;
                refuse_in(taken, "inside `${ }` or `$(( ))`")?;
            }
            '$' if rest.starts_with("$(") => {
                taken = "$(";
                open.push(Open::Bracket);
            }
            '$' if rest.starts_with("$$") => taken = "$$",
            '$' if rest.starts_with("$[") || (rest.starts_with("$'") && !is_quoted) => return give_up("`$'` or `$[`"),
            '$' if rest.starts_with("$\0") && !is_quoted => return Err("right after `$`".into()),
            '"' if is_quoted => _ = open.pop(),
            '"' => open.push(Open::DoubleQuote),
            _ if is_quoted => refuse_in(taken, "inside double quotes")?,
            '\'' => {
                taken = up_to('\'');
                refuse_in(taken, "inside single quotes")?;
            }
            '#' if starts_a_word => {
                taken = up_to('\n');
                refuse_in(taken, "in a comment")?;
            }
            // Bash expands the word after `>&` twice.
            '>' | '<' if rest[1..].strip_prefix('&').is_some_and(|target| !starts_with_a_descriptor(target)) => {
                return give_up("a `>&` that no number follows");
            }
            _ if rest.starts_with("<<") => return give_up("a here-document"),
            _ if rest.starts_with("((") || rest.starts_with("[[ ") => return give_up("`((` or `[[`"),
            _ if starts_a_word && !open.is_empty() && rest.split_whitespace().next() == Some("case") => {
                return give_up("a `case` within brackets");
            }
            '(' => open.push(Open::Bracket),
            ')' => _ = open.pop(),
            _ => {}
        }
        starts_a_word = matches!(taken, "\\\n" | "$(")
            || (c != '\\' && taken.ends_with([' ', '\t', '\n', ';', '|', '&', '(', ')']));
        rest = &rest[taken.len()..];
    }
    Ok(())
}

fn starts_with_a_descriptor(text: &str) -> bool {
    let word = text.trim_start_matches(' ').split([' ', '\t', '\n', ';', '|', '&', ')', '<', '>']).next();
    word.is_some_and(|word| word == "-" || word.parse::<u8>().is_ok())
}

/// Returns the `${...}` or `$((...))` at the start of the text, unless it holds quotes or is not closed.
fn simple_expansion(text: &str) -> Option<&str> {
    let (opener, closer) = if text.starts_with("${") { ('{', '}') } else { ('(', ')') };
    let mut depth = 0;
    for (at, c) in text.char_indices().skip(1) {
        depth += i32::from(c == opener) - i32::from(c == closer);
        if "'\"`\\".contains(c) || (opener == '{' && (c == '(' || depth > 1)) {
            return None;
        } else if depth == 0 {
            return Some(&text[..=at]);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::json;

    use super::*;

    fn render(source: &str, value: &str) -> Result<String, String> {
        Template::parse(source)?.render_command(&Scope::new(&json!({"v": value, "all": [value, "x y"], "none": null})))
    }

    #[test]
    fn a_value_is_quoted_only_where_it_needs_to_be() {
        for (source, value, command) in [
            ("systemctl restart {{ v }}", "php8.2-fpm", "systemctl restart php8.2-fpm"),
            ("gzip /var/log/{{ v }}.log --suffix={{ v }}", "app", "gzip /var/log/app.log --suffix=app"),
            ("echo {{ v }} {{ none | default('', true) }} 2>&1 {{ v }}", "a b", "echo 'a b' '' 2>&1 'a b'"),
            ("echo {{ v }}", "it's", "echo \"it's\""),
            ("echo {{ v }}>file", "2", "echo '2'>file"),
            ("{{ v }} id", "PATH=/tmp", "'PATH=/tmp' id"),
            ("{{ v }}=1 id", "PATH", "'PATH'=1 id"),
            ("{{ v }}", "done", "'done'"),
            ("ls ~{{ v }} $HOME{{ v }}", "root", "ls ~'root' $HOME'root'"),
            ("rm{% for each in all %} {{ each }}{% endfor %}", "a", "rm a 'x y'"),
            ("rm{% for each in v %} {{ each }}{% endfor %}", "./é b", "rm './é b'"),
            ("é{%- for each in (v if v else all) if each != 'x' -%} ; {{ each }}{% endfor %}", "ab", "é; ab"),
        ] {
            assert_eq!(render(source, value).as_deref(), Ok(command));
        }
        assert!(render("echo {{ nope }}", "").unwrap_err().contains("undefined"));
        assert!(render("rm -r /var/{{ none }}", "").unwrap_err().contains("is not set"));
        assert!(render("{% for each in nope %}{% endfor %}", "").unwrap_err().contains("undefined"));
    }

    #[test]
    fn a_place_in_which_quotes_would_not_protect_a_value_is_refused_before_a_run() {
        for (source, place) in [
            ("echo '{{ v }}'", "inside single quotes"),
            ("echo \"it's {{ v }}\"", "inside double quotes"),
            ("echo \"$(id) \\\" {{ v }}\"", "inside double quotes"),
            ("echo `echo {{ v }}`", "backquotes"),
            ("echo \\{{ v }}", "backslash"),
            ("echo ${{ v }}", "after `$`"),
            ("echo ${X:-{{ v }} }", "inside `${ }`"),
            ("echo $((1 + {{ v }}))", "inside `${ }` or `$(( ))`"),
            ("true # {{ v }}", "comment"),
            ("echo $(true)#\"\n{{ v }}\"", "follows `)`"),
            ("echo $((1))\\\n#'\n{{ v }}'", "follows `)`"),
            ("echo x >&{{ v }}", "`>&`"),
            ("echo x >& 1{{ v }}", "`>&`"),
            ("cat <<END\n{{ v }}\nEND", "here-document"),
            ("echo \"$(case a in a) echo \"{{ v }}\";; esac)\"", "`case`"),
        ] {
            let refusal = Template::parse(source).unwrap().check_command().unwrap_err();
            assert!(refusal.contains(place), "{source}: {refusal}");
        }
    }

    #[test]
    fn quotes_that_only_a_run_can_see_are_refused_then() {
        let source = "echo {% if v %}'{% else %}'{% endif %}{{ v }}'";
        assert_eq!(Template::parse(source).unwrap().check_command(), Ok(()));
        assert_eq!(render(source, "a").unwrap_err(), "a value stands inside single quotes");
        assert!(render("{% set both %}{{ v }} b{% endset %}echo {{ both }}", "a").is_err());
    }

    /// Builds commands at random, from pieces of shell that may well not fit together. Whatever is not refused must give
    /// the same words with a hostile value as with a harmless one.
    #[test]
    fn in_a_real_shell_any_value_is_exactly_one_word() {
        const SHELL: [&str; 24] = [
            " ",
            " ",
            " ",
            "{{ v }}",
            "{{ v }}",
            "{{ v }}",
            "{{ v }}",
            "/",
            "=",
            "~",
            "'",
            "\"",
            "\\",
            "$",
            "#",
            "\n",
            "$X",
            "${X}",
            "'a b'",
            "\"c d\"",
            "$((1))",
            "\"$(printf %s. {{ v }})\"",
            "{a,",
            "}",
        ];
        const DATA: [&str; 30] = [
            " ",
            "\n",
            "\t",
            "'",
            "\"",
            "\\",
            "$",
            "`",
            "$(echo run)",
            "`echo run`",
            ";",
            "&",
            "|",
            "*",
            "?",
            "~",
            "#",
            "!",
            "(",
            ")",
            "{",
            "}",
            "<",
            "=",
            ",",
            "X",
            "2",
            "-",
            "é",
            "{{ 7 }}",
        ];
        const HARMLESS: &str = "Q^Q";
        let mut random = fastrand::Rng::with_seed(1);
        let mut join = |pieces: &[&str], most| {
            (0..random.usize(..most)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
        };
        let mut compared = 0;
        for shell in ["sh", "bash"].into_iter().cycle().take(1500) {
            let (source, value) = (format!("printf '[%s]' {}", join(&SHELL, 7)), join(&DATA, 5));
            // `$$` differs from one shell to the next.
            let Some(command) = render(&source, &value).ok().filter(|_| !source.contains("$$")) else { continue };
            let run = |command: &str| {
                let ran = Command::new(shell).args(["-c", command]).env_clear().env("X", "x").output().unwrap();
                ran.status.success().then(|| String::from_utf8(ran.stdout).unwrap())
            };
            let Some(expected) = run(&render(&source, HARMLESS).unwrap()) else { continue };
            assert_eq!(run(&command), Some(expected.replace(HARMLESS, &value)), "{shell}: {source:?} gave {command:?}");
            compared += usize::from(expected.contains(HARMLESS));
        }
        assert!(compared > 200, "only {compared} commands had a value");
    }
}
