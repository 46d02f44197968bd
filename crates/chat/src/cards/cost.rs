//! What models have used. Every figure says whether it was measured or estimated.

use loopbot_model::message::Message;
use loopbot_model::{Cap, Cost, Price, Usage, dollars, tokens_in_words};

use super::{Audience, some_of};

/// The answer to `cost`.
#[derive(Debug, Clone)]
pub struct Costs {
    pub today: Vec<Cost>,
    pub month: Vec<Cost>,
    /// The bot's daily cap, or the loop's if one loop was asked about.
    pub daily_cap: Option<Cap>,
}

pub fn total(costs: &[Cost]) -> Usage {
    costs.iter().map(|cost| cost.usage).sum()
}

pub fn cost(costs: &Costs, audience: Audience) -> Message {
    if costs.month.is_empty() {
        return Message::saying("No model has been used in the last 30 days.");
    }
    let mut message = Message::default();
    let cap = |cap: Cap| format!("The daily cap is {} and {}.", tokens_in_words(cap.tokens), dollars(cap.spend_usd));
    period(&mut message, "Today", &costs.today, audience).line(costs.daily_cap.map(cap).unwrap_or_default());
    period(message.gap(), "Last 30 days", &costs.month, audience);
    let all = total(&costs.month);
    if all.tokens.estimated + all.spend.estimated > 0 {
        let Price { input, output } = Price::ASSUMED;
        message.note(format!(
            "Estimated spend is tokens times the agent's price, or ${input} in and ${output} out for a million if it has \
             none. Tokens that nobody counted are taken as one for every {} bytes.",
            Usage::BYTES_A_TOKEN
        ));
    }
    message
}

fn period<'m>(message: &'m mut Message, name: &str, costs: &[Cost], audience: Audience) -> &'m mut Message {
    if costs.is_empty() {
        return message.title(format!("{name}: nothing"));
    }
    let mut costs: Vec<_> = costs.iter().collect();
    costs.sort_by_key(|cost| std::cmp::Reverse(cost.usage.spend.total()));
    let sum: Usage = costs.iter().map(|cost| cost.usage).sum();
    message.title(if costs.len() > 1 { format!("{name}: {sum}") } else { name.to_owned() });
    some_of(message, &costs, audience.most, |message, cost| {
        message.line(format!("{} · agent {} · {}", cost.loop_name, cost.agent, cost.usage));
    });
    message
}
