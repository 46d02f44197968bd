//! The words that every other crate shares: loop, step, run, gate, plan, finding, event and effect.
//!
//! It never knows where anything is stored, which chat it is shown in, or what time it is.

mod agent;
mod audit;
mod builtin;
mod chain;
mod concern;
mod consultation;
mod contract;
mod diagnosis;
mod directory;
mod effect;
mod ending;
mod escalation;
mod event;
pub mod expr;
mod files;
mod finding;
mod form;
mod gate;
mod groups;
mod ids;
mod inspection;
mod job;
mod loop_state;
mod loops;
pub mod message;
mod monitoring;
mod overview;
mod params;
mod plan;
mod queues;
mod redact;
mod refusal;
mod replica;
mod retention;
mod run;
mod schedule;
mod sha256;
mod shared;
mod snapshot;
pub mod text;
pub mod time;
mod triggers;
mod trust;
mod usage;
mod verification;
mod worktree;

pub use agent::*;
pub use audit::*;
pub use builtin::*;
pub use chain::*;
pub use concern::*;
pub use consultation::*;
pub use diagnosis::*;
pub use directory::*;
pub use effect::*;
pub use ending::*;
pub use escalation::*;
pub use event::*;
pub use files::*;
pub use finding::*;
pub use form::*;
pub use gate::*;
pub use groups::*;
pub use ids::*;
pub use inspection::*;
pub use job::*;
pub use loop_state::*;
pub use loops::*;
pub use monitoring::*;
pub use overview::*;
pub use params::*;
pub use plan::*;
pub use queues::*;
pub use redact::*;
pub use refusal::*;
pub use replica::*;
pub use retention::*;
pub use run::*;
pub use schedule::*;
pub use sha256::*;
pub use shared::*;
pub use snapshot::*;
pub use time::Timestamp;
pub use triggers::*;
pub use trust::*;
pub use usage::*;
pub use verification::*;
pub use worktree::*;

/// Gives a fieldless enum its public spelling, the same in JSON, in the store and in prose.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }

            pub fn from_word(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| each.as_str() == word)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use words;
