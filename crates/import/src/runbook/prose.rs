//! What can be told from a runbook's prose by its words. No model is asked, so an import always comes out the same.

use std::sync::LazyLock;

use regex::Regex;

pub(super) fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

macro_rules! patterns {
    ($($name:ident = $pattern:expr;)+) => {$(static $name: LazyLock<Regex> = LazyLock::new(|| pattern(&$pattern));)+};
}

const PERSON: &str =
    "(human|user|operator|person|people|someone|admin\\w*|engineer|on-?call|owner|manager|lead|reviewer|me)s?";
const CONSENT: &str =
    "(approv\\w*|sign[- ]?off|signs off|go[- ]ahead|green light|consent|permission to|authori[sz]ation to)";

patterns! {
    // Approvals.
    ASKS = format!(
        "(?i)\\b(wait\\w*|await\\w*|paus\\w+|block|hold|ask|asks|request|get|obtain|seek|prompt)\\b[^.\\n]{{0,50}}\\b{CONSENT}\
         |\\b(wait\\w*|await\\w*|paus\\w+|ask|asks|prompt|check with|confirm with)\\b( \\w+){{0,3}} {PERSON}\\b\
         |\\b(wait\\w*|ask|asks) for( \\w+){{0,2}} confirmation|\\b(not|never) (proceed|continue|go on) (without|until|unless)\
         [^.\\n]{{0,40}}\\b({CONSENT}|confirm\\w*|{PERSON})\\b|\\b{PERSON} (must |to |has to )?(approve|confirm|sign)s?\\b\
         |\\bapproval gate\\b|\\bhuman[- ]in[- ]the[- ]loop\\b|\\bread +(-r +)?-r?p\\b|人工(确认|审批|审核)|等待.{{0,8}}(确认|批准|审批)"
    );
    MENTIONS = format!(
        "(?i)\\b{CONSENT}|\\b({PERSON}|manual|explicit) (review|confirmation|decision)\\b|\\bconfirmed by\\b|审批|批准\
         |\\b(for|get|obtain|requires?|needs?|without|their|with) (the )?(permission|confirmation|OK|okay|agreement)\\b\
         |\\b(ask|confirm|check in) (first|before)\\b|\\b(says?|said|answers?|replies|reply|types?) .?(yes|ok|go)\\b\
         |\\b(the|a|an) {PERSON} (decide|agree|accept|allow|choose)s?\\b");
    ASKING_ID = concat!(
        r"(?i)^(approve|sign[_-]?off)($|[\W_])|^(approval|confirm|confirmation)$|^(human|manual|await|wait[_-]for",
        r"|get|ask)[_-](approval|review|gate)",
    );
    GATE_ID = r"(?i)(^|[\W_])(approve|approval|gate|sign[_-]?off|human)($|[\W_])";

    // Words that few other languages have, and that English prose is seldom without.
    ENGLISH = r"(?i)\b(the|and|of|for|if|it|with|from|each|this|that|you|what|to|into|then|all|any|its|not)\b";

    // Sentences and their clauses, and those that give no order.
    ITEM = r"^\s*([-*•]|\d+[.)])\s+";
    SENTENCE_END = r"[.!?;](\s+|$)";
    CLAUSE_END = r",? (and then|then|but) |, and |, or |, | and | or | [—–-] |: | && ";
    FORBIDS_ALL = concat!(
        r"^(do not|don't|never|you must not) (actually |yet )?((execute|run|change|modify|apply|touch|fix)( or ",
        r"|, )?)+( (anything|any commands?|any of (them|it)|them|the (plan|commands)))?( yet| yourself| on (the |any )?(hosts?|servers?|machines?))?$",
        r"|^(do not|don't|never) make any changes?( yet| yourself)?$|^(make no changes|change nothing",
        r"|execute nothing)( yet| yourself| at all)?$|^(this (step|task) is )?read[- ]only$",
    );
    NEGATES = r"\b(do not|don't|never|must not|should not|avoid|not allowed|forbidden)\b";
    SUPPOSES = r"^(if|when|unless|once|after|where)\b";
    ONLY_PLANS = concat!(
        r"^(propose|suggest|recommend|choose|classify|answer|reply)\b|\b(plan|draft|describe|explain|decide",
        r"|determine|say|commands?|steps?|options?|ways?)\b.*\b(would|could|might|may|should|whether|how)\b",
        r"|\b(plan|commands?|steps?|script|how|whether|ways?) (to|that)\b|\b(possible|allowed|suggested|example",
        r"|typical) \w+$|\b(include|such as|for example|one of)$",
    );
    LEAD_IN = concat!(
        r"^([\s*`#>$(]+|(please|now|also|first|next|finally|then|just|only|otherwise|immediately|safely|gracefully",
        r"|and|if needed|you (must|should|will|need to|are to)|your (job|task) is to|make sure (to|you)|(try",
        r"|attempt|proceed) to|(ssh|log ?in|connect|use) .{1,40}? to|on (the )?\S+) )",
    );

    // Verbs that change something, unless their object is only text. The verbs of `MAY_CHANGE` count only if their
    // object is part of a host.
    CHANGES = concat!(
        r"^(re-?start|reboot|reload|bounce|(re|un)?install|(re)?deploy|upgrade|downgrade|kill|terminate|truncate",
        r"|purge|delete|wipe|destroy|flush|prune|provision|decommission|remediate|roll ?back|roll out|shut ?down",
        r"|(un)?mount|drain|cordon|scale|resize|patch|rotate|renew|revoke|migrate|free up|fix|repair|commit",
        r"|push) (.+)",
    );
    MAY_CHANGE = concat!(
        r"^(remove|stop|start|enable|disable|update|modify|edit|change|(re)?configure|apply|clean|clear|free|move",
        r"|replace|restore|revert|empty|compress|archive|drop|block|increase|raise|reduce|reset|bring|perform",
        r"|carry out|implement|turn (?:on|off)|switch (?:on|off)|starting|restarting) (.+)",
    );
    MAKES = concat!(
        r"^(create|add|write|append|copy|set|make|put)\b.*\b(to|in|into|at|under) `?/\w|^(create|add|set up) (an? ",
        r"|the )?(new )?(/|user|account|cron|swap|symlink|director|folder|firewall)|^set (vm|net|kernel|fs)\.\S+ to\b",
    );
    NOT_AN_OBJECT = concat!(
        r"^(counts?|times?|history|status|dates?|hash(es)?|ids?|messages?|polic(y|ies)|points?|options|frequency",
        r"|levels?|is|was|are|were|has|by|with|from|if|when|once|there|here|at|of|for)\b",
    );
    WORDS_ONLY = concat!(
        r"\b(typos?|spelling|grammar|wording|draft|summary|report|text|sentences?|paragraphs?|duplicates?|json",
        r"|list|answer|tone|notes|rules|criteria|analysis|check|review|assessment|inspection|investigation|scan",
        r"|audit)\b|(^| )[\w-]+\.(json|md|html|csv|txt)\b",
    );
    OF_A_HOST = concat!(
        r"\b(services?|daemons?|process(es)?|packages?|servers?|hosts?|containers?|pods?|cluster|instances?",
        r"|databases?|tables?|users?|accounts?|cron\w*|firewall|config\w*|settings?|logs?|caches?|disks?|space",
        r"|volumes?|director(y|ies)|folders?|files?|cert\w*|backups?|nginx|apache\w*|haproxy|postgres\w*|mysql",
        r"|swap|redis|docker|source|code|fix(es)?|patch(es)?|changes?|plan|remediation|migrations?|updates|it|them)\b",
        r"|(^|[ `])/\w|\{\w+\}",
    );
    RUNS = r"^(run|execute|invoke|use|issue)\b";
    RUNS_A_CHANGE = concat!(
        r"^(run|execute) (the |each |all |every |this |that )*(approved|planned|remediation|fix|plan\b|clean-?up",
        r"|migration|deploy|upgrade|rollback|commands? (listed|from|in)\b|\S*(deploy|migrate|clean|restart|install",
        r"|fix|rollback)\S*)|^execute (it|them)\b",
    );
    COMMAND = concat!(
        r"\b(systemctl (re)?(start|stop|load|enable|disable|mask)|service \S+ (re)?(start|stop|load)|rm (-|/)|(apt",
        r"|apt-get|yum|dnf|apk|npm|pip3?|helm) (-\S+ )*(install|remove|purge|upgrade|add)|kubectl (apply|delete",
        r"|scale|drain|patch|rollout (restart|undo))|docker (rm|restart|start|stop|kill|run|\w+ prune|compose (up",
        r"|down))|git (push|commit)|terraform (apply|destroy)|(pkill|killall|kill|truncate|chmod|chown|mkdir|touch",
        r"|mv) [-/\d]|sed -i|nginx -s|reboot\b|certbot (renew|certonly)|sysctl -w|swapo(n|ff) |user(add|del|mod) |logrotate )",
    );

    // Files and defaults.
    FILE = r"[\w./-]*\w\.(jsonl?|md|txt|html|csv|log|xml|ya?ml)\b";
    WRITES = r"(?i)\b(write|save|create|generate|produce|store|output|record|copy)\b";
    NAMES_A_TARGET = concat!(
        r"(?i)(\b(to|as|into|called|named|write|save|create|generate|produce)|:)",
        r"\s+((a|the) )?(file )?[`'\x22]?$",
    );
    STATED_DEFAULT = concat!(
        r#"(?i)\b(?:defaults to|default(?: value)?(?: is|:| =))\s+(?:"([^"]*)"|'([^']*)'|`([^`]*)`"#,
        r#"|([^\s,;()]*[^\s,;().])\.?\s*(?:$|[,;)]|\.\s|(?:if|when) ))"#,
    );
}

/// How much a step reads like an approval.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Approval {
    IsMentioned,
    IsAskedFor,
}

/// Returns how much a step reads like an approval, and the words that suggest it.
pub(super) fn approval(id: &str, text: &str) -> Option<(Approval, String)> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let found = |how, pattern: &Regex, text| pattern.find(text).map(|words| (how, words.as_str().to_owned()));
    found(Approval::IsAskedFor, &ASKS, &text)
        .or_else(|| ASKING_ID.is_match(id).then(|| (Approval::IsAskedFor, id.to_owned())))
        .or_else(|| GATE_ID.is_match(id).then(|| (Approval::IsMentioned, id.to_owned())))
        .or_else(|| found(Approval::IsMentioned, &MENTIONS, &text))
}

/// Whether the text seems not to be English, in which case [`approval`] may find nothing in it.
pub(super) fn is_not_english(text: &str) -> bool {
    let has_other_letters = text.chars().any(|c| c.is_alphabetic() && !c.is_ascii());
    (has_other_letters || text.split_whitespace().count() >= 8) && !ENGLISH.is_match(text)
}

/// Splits a prompt into lower-case sentences. Each item of a list is prefixed with the list's heading, which may say
/// that these are things not to do.
fn sentences(prompt: &str) -> Vec<String> {
    let mut paragraphs = Vec::<String>::new();
    let mut heading = String::new();
    let mut is_open = false;
    for line in prompt.lines().map(str::trim) {
        match paragraphs.last_mut() {
            _ if ITEM.is_match(line) => paragraphs.push(format!("{heading} {}", ITEM.replace(line, ""))),
            Some(last) if is_open && line.starts_with(|c: char| !c.is_uppercase()) => *last += &format!(" {line}"),
            _ => paragraphs.push(line.to_owned()),
        }
        if !ITEM.is_match(line) && !line.is_empty() {
            heading = SENTENCE_END.split(line).last().filter(|_| line.ends_with(':')).unwrap_or_default().to_owned();
        }
        is_open = !line.is_empty() && !line.starts_with("```");
    }
    let all = paragraphs.iter().flat_map(|paragraph| SENTENCE_END.split(paragraph));
    all.map(|sentence| sentence.trim().replace('’', "'").replace("**", "").to_lowercase()).collect()
}

/// The words in which a prompt asks for something to be changed, if it does.
pub(super) fn change(prompt: &str) -> Option<String> {
    let sentences = sentences(prompt);
    if sentences.iter().any(|sentence| FORBIDS_ALL.is_match(sentence)) {
        return None;
    }
    sentences.iter().find_map(|sentence| {
        let mut start = 0;
        let mut is_an_order = true;
        let ends = CLAUSE_END.find_iter(sentence).map(|end| (end.start(), end.end(), end.as_str()));
        for (end, next, joint) in ends.chain([(sentence.len(), 0, "")]) {
            let clause = without_lead_in(&sentence[start..end]);
            if is_an_order && is_a_change(clause) {
                return Some(clause.to_owned());
            }
            let is_masked = !SUPPOSES.is_match(clause) && (NEGATES.is_match(clause) || ONLY_PLANS.is_match(clause));
            is_an_order = (is_an_order && !is_masked) || joint.contains("then") || joint.contains("but");
            start = next;
        }
        None
    })
}

fn without_lead_in(mut clause: &str) -> &str {
    while let Some(lead_in) = LEAD_IN.find(clause).filter(|_| !is_a_change(clause)) {
        clause = &clause[lead_in.end()..];
    }
    clause
}

fn is_a_change(clause: &str) -> bool {
    let object = |verbs: &Regex| {
        let object = verbs.captures(clause)?.iter().last()??.as_str();
        (!NOT_AN_OBJECT.is_match(object)).then_some(object)
    };
    // Whichever kind of noun comes first is the verb's object, as in "fix the typos in the config guide".
    let first = |nouns: &Regex, object: &str| nouns.find(object).map_or(usize::MAX, |noun| noun.start());
    let is_of_words = |object: &str| first(&WORDS_ONLY, object) < first(&OF_A_HOST, object);
    let command = COMMAND.find(clause);
    object(&CHANGES).is_some_and(|object| !is_of_words(object))
        || object(&MAY_CHANGE).is_some_and(|object| OF_A_HOST.is_match(object) && !is_of_words(object))
        || MAKES.is_match(clause)
        || RUNS_A_CHANGE.is_match(clause)
        || command.is_some_and(|command| {
            command.start() == 0 || RUNS.is_match(clause) || clause.starts_with("sudo ") || clause.starts_with("ssh ")
        })
}

/// Whether `name` is in the text as a whole word or path.
pub(super) fn names(text: &str, name: &str) -> bool {
    let is_part = |c: char| c.is_alphanumeric() || "_-".contains(c);
    text.match_indices(name).any(|(at, _)| {
        let after = &text[at + name.len()..];
        !text[..at].ends_with(is_part) && !after.strip_prefix('.').unwrap_or(after).starts_with(is_part)
    })
}

/// Returns the relative files that a prompt names, other than schemas, each with whether the prompt asks to write it.
pub(super) fn files(prompt: &str) -> Vec<(&str, bool)> {
    let mut all: Vec<(&str, bool)> = Vec::new();
    for found in FILE.find_iter(prompt) {
        let file = found.as_str().trim_start_matches("./");
        let before = &prompt[..found.start()];
        if file.starts_with(['/', '.', '-']) || file.contains("..") || file.contains("schema") {
            continue;
        }
        let start = [". ", ".\n", "\n\n"].iter().filter_map(|end| before.rfind(end)).max().unwrap_or(0);
        let sentence = &before[start..];
        let is_written = WRITES.is_match(sentence)
            && NAMES_A_TARGET.is_match(sentence)
            && !sentence.ends_with("according to ")
            && !NEGATES.is_match(&sentence.to_lowercase());
        match all.iter_mut().find(|(known, _)| *known == file) {
            Some((_, known)) => *known |= is_written,
            None => all.push((file, is_written)),
        }
    }
    all
}

/// The X of "defaults to X", if it is one word or in quotes.
pub(super) fn stated_default(description: &str) -> Option<&str> {
    let found = STATED_DEFAULT.captures(description)?;
    let is_a_value =
        |word: &&str| !["none", "nothing", "empty", "null", "unset"].contains(&word.to_lowercase().as_str());
    let quoted = (1..=3).find_map(|group| found.get(group)).map(|value| value.as_str());
    quoted.or(found.get(4).map(|word| word.as_str()).filter(is_a_value))
}
