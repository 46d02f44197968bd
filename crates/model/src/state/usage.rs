//! What models have used. Every figure remembers whether a provider reported it or the bot estimated it.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::{AgentName, LoopName};

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub tokens: Figure,
    /// The spend is counted in millionths of a US dollar.
    pub spend: Figure,
    /// How many of the tokens the model wrote.
    #[serde(default)]
    pub output_tokens: u64,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figure {
    pub reported: u64,
    pub estimated: u64,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

/// A limit on usage.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Cap {
    pub tokens: u64,
    pub spend_usd: f64,
}

/// What one agent has used for one loop, in some period.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cost {
    pub loop_name: LoopName,
    pub agent: AgentName,
    pub usage: Usage,
}

impl Price {
    /// The price of a large model. It is assumed for an agent with no `price`, because too high a guess is the safer
    /// mistake.
    pub const ASSUMED: Self = Self { input: 5.0, output: 25.0 };

    fn of(price: Option<Self>, input: u64, output: u64) -> Figure {
        let price = price.unwrap_or(Self::ASSUMED);
        Figure::estimated((input as f64 * price.input + output as f64 * price.output).ceil() as u64)
    }
}

impl Cap {
    pub const DAILY_FOR_THE_BOT: Self = Self { tokens: 20_000_000, spend_usd: 100.0 };

    pub fn times(self, times: u32) -> Self {
        Self { tokens: self.tokens.saturating_mul(times.into()), spend_usd: self.spend_usd * f64::from(times) }
    }
}

impl Figure {
    pub fn reported(amount: u64) -> Self {
        Self { reported: amount, estimated: 0 }
    }

    pub fn estimated(amount: u64) -> Self {
        Self { reported: 0, estimated: amount }
    }

    pub fn total(self) -> u64 {
        self.reported.saturating_add(self.estimated)
    }

    /// Says whether the total was reported or estimated. A total with any estimate in it counts as an estimate.
    pub fn basis(self) -> &'static str {
        if self.estimated == 0 && self.reported > 0 { "reported by the provider" } else { "estimate, not measured" }
    }
}

impl Usage {
    pub const BYTES_A_TOKEN: usize = 4;
    /// The assumed size of an answer that the bot has not seen.
    pub const UNSEEN_ANSWER_TOKENS: u64 = 1000;

    /// Builds the usage from a provider's count of tokens, including cached ones. The spend comes from a price table,
    /// so it is an estimate.
    pub fn counted(input: u64, output: u64, price: Option<Price>) -> Self {
        Self {
            tokens: Figure::reported(input.saturating_add(output)),
            spend: Price::of(price, input, output),
            output_tokens: output,
        }
    }

    /// Estimates the usage of an uncounted call from its size in bytes. `received` is `None` if no answer has been
    /// seen.
    pub fn guessed(sent: usize, received: Option<usize>, price: Option<Price>) -> Self {
        let tokens = |bytes: usize| bytes.div_ceil(Self::BYTES_A_TOKEN) as u64;
        let input = tokens(sent).max(1);
        let output = received.map_or(Self::UNSEEN_ANSWER_TOKENS, tokens);
        Self {
            tokens: Figure::estimated(input + output),
            spend: Price::of(price, input, output),
            output_tokens: output,
        }
    }

    /// Replaces the spend with the provider's own figure.
    pub fn billed(self, usd: f64) -> Self {
        Self { spend: Figure::reported((usd * 1e6).round() as u64), ..self }
    }

    pub fn spend_usd(self) -> f64 {
        self.spend.total() as f64 / 1e6
    }

    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }
}

/// Formats as "1,250 tokens (reported by the provider), $0.01 (estimate, not measured)".
impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tokens = tokens_in_words(self.tokens.total());
        let spend = dollars(self.spend_usd());
        match (self.tokens.basis(), self.spend.basis()) {
            (one, other) if one == other => write!(f, "{tokens}, {spend} (both: {one})"),
            (of_tokens, of_spend) => write!(f, "{tokens} ({of_tokens}), {spend} ({of_spend})"),
        }
    }
}

/// Formats a count as "1,250 tokens".
pub fn tokens_in_words(tokens: u64) -> String {
    let digits = tokens.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} tokens", groups.join(","))
}

/// Formats an amount of dollars. An amount above zero is never shown as $0.00.
pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.01 { "under $0.01".into() } else { format!("${usd:.2}") }
}

impl Add for Figure {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            reported: self.reported.saturating_add(other.reported),
            estimated: self.estimated.saturating_add(other.estimated),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            tokens: self.tokens + other.tokens,
            spend: self.spend + other.spend,
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_figure_says_where_it_came_from() {
        let counted = Usage::counted(59_000, 1000, Some(Price { input: 10.0, output: 10.0 }));
        assert_eq!(counted.to_string(), "60,000 tokens (reported by the provider), $0.60 (estimate, not measured)");
        assert_eq!(counted.billed(0.5).to_string(), "60,000 tokens, $0.50 (both: reported by the provider)");
        let mixed = counted.billed(0.5) + Usage::guessed(400, Some(40), None);
        assert_eq!(mixed.to_string(), "60,110 tokens, $0.50 (both: estimate, not measured)");
    }

    #[test]
    fn unknown_usage_is_never_nothing() {
        let guess = Usage::guessed(0, Some(0), None);
        assert_eq!(guess.to_string(), "1 tokens, under $0.01 (both: estimate, not measured)");
    }
}
