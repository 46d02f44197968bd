//! The words that every other crate shares: loop, step, run, gate, plan, finding, event and effect.
//!
//! It never knows where anything is stored, which chat it is shown in, or what time it is.

mod audit;
mod config;
mod cow;
mod definition;
mod describe;
mod events;
pub mod expr;
mod ids;
pub mod message;
mod redact;
mod sha256;
mod state;
pub mod text;
pub mod time;

pub use audit::*;
pub use config::*;
pub use cow::*;
pub use definition::*;
pub use describe::*;
pub use events::*;
pub use ids::*;
pub use redact::*;
pub use sha256::*;
pub use state::*;
pub use time::Timestamp;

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
