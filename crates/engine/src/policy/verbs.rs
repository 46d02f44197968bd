//! The one table of who may use each verb, and when it is refused. A button counts as the verb that it stands for.

use std::time::Duration;

use loopbot_model::{Refusal, Verb, time};

/// Telegram keeps what people type for a day, and an order that old may no longer be wanted.
const OLDEST_ORDER: Duration = Duration::from_secs(15 * 60);

/// Who may use a verb. Whoever is not in `[people]` may use none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Who {
    /// Anyone, even someone who is `read_only`.
    Reader,
    Anyone,
    /// An approver of the gate or the loop.
    Approver,
    /// An approver of the loop. A loop that names none runs nothing that needs approval, so anyone may steer it.
    ApproverIfAny,
    Admin,
}

/// Where a verb works while the config file has a mistake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BrokenConfig {
    /// The verb is refused, because the broken edit may have been meant to take this right away.
    Nowhere,
    /// The verb works only in chat. A running service uses the last good config, which a terminal does not have.
    InChat,
    /// The verb also works at a terminal, which uses those lines of the file that it can still read.
    Everywhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VerbRule {
    pub who: Who,
    /// Whether the verb is acted on however long the platform has held it.
    pub works_late: bool,
    /// Whether the verb is accepted from someone who has typed more commands in a minute than the limit allows.
    pub works_in_a_flood: bool,
    /// Whether a step may use the verb through the command line.
    pub works_in_a_step: bool,
    pub broken_config: BrokenConfig,
}

#[rustfmt::skip]
pub const fn rule(verb: Verb) -> VerbRule {
    use BrokenConfig::{Everywhere, InChat, Nowhere};
    use Who::{Admin, Anyone, Approver, ApproverIfAny, Reader};

    let (who, works_late, works_in_a_flood, works_in_a_step, broken_config) = match verb {
        //                 who            late   flood  step   broken config
        Verb::Run      => (Anyone,        false, false, true,  InChat),
        Verb::Ask      => (Anyone,        false, false, false, InChat),
        Verb::Stop     => (Anyone,        false, true,  true,  Everywhere),
        Verb::Pause    => (Anyone,        true,  true,  true,  Everywhere),
        Verb::Freeze   => (Anyone,        true,  true,  true,  Everywhere),
        Verb::Demote   => (Anyone,        true,  true,  true,  Everywhere),
        Verb::Approve  => (Approver,      false, false, false, Nowhere),
        Verb::Reject   => (Approver,      true,  true,  false, Everywhere),
        Verb::PushBack => (Approver,      true,  false, false, InChat),
        Verb::Extend   => (Approver,      false, false, false, Nowhere),
        Verb::Ack      => (ApproverIfAny, false, false, false, InChat),
        Verb::Snooze   => (ApproverIfAny, false, false, false, InChat),
        Verb::Resume   => (ApproverIfAny, false, false, false, Nowhere),
        Verb::Retire   => (Admin,         false, false, false, Nowhere),
        Verb::Promote  => (Admin,         false, false, false, Nowhere),
        Verb::Pending  => (Reader,        true,  false, true,  Everywhere),
        Verb::Digest | Verb::Health | Verb::Cost | Verb::List | Verb::Status | Verb::Findings | Verb::Runs | Verb::Show
        | Verb::Logs | Verb::Why | Verb::Hosts | Verb::Host | Verb::Timeline | Verb::Help
                       => (Reader,        true,  false, true,  InChat),
    };
    VerbRule { who, works_late, works_in_a_flood, works_in_a_step, broken_config }
}

/// `age` is how long the platform held what was typed.
pub fn refuse_if_late(verb: Verb, age: Duration) -> Result<(), Refusal> {
    if age > OLDEST_ORDER && !rule(verb).works_late { Err(Refusal::Late(time::in_words(age))) } else { Ok(()) }
}
