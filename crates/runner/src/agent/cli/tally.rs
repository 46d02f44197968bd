//! What a program has used, as far as it has said, and an estimate for the rest.

use loopbot_model::{Price, Usage};

use crate::agent::retry::Failure;

pub(in crate::agent) struct Tally {
    price: Option<Price>,
    input: u64,
    output: u64,
    /// What the program says that these tokens cost, in dollars.
    bill: Option<f64>,
    guessed: Usage,
    /// About how many bytes the next call sends.
    context: usize,
    /// Whether a call may have been made that has not been counted. This is assumed until the program shows otherwise.
    pub under_way: bool,
}

impl Tally {
    pub fn new(context: usize, price: Option<Price>) -> Self {
        Self { price, input: 0, output: 0, bill: None, guessed: Usage::default(), context, under_way: true }
    }

    pub fn used(&self) -> Usage {
        let counted = Usage::counted(self.input, self.output, self.price);
        self.bill.map_or(counted, |usd| counted.billed(usd)) + self.guessed
    }

    pub fn next(&self) -> Usage {
        Usage::guessed(self.context, None, self.price)
    }

    /// Records the size of a tool's result, which the next call will send too.
    pub fn shown(&mut self, bytes: usize) {
        self.context = self.context.saturating_add(bytes);
    }

    /// Counts one call. Zero tokens mean that nobody counted them, so they are estimated.
    pub fn count_call(&mut self, input: u64, output: u64) {
        self.under_way = false;
        if (input, output) == (0, 0) {
            return self.guess(None);
        }
        (self.input, self.output) = (self.input.saturating_add(input), self.output.saturating_add(output));
        let tokens = usize::try_from(input.saturating_add(output)).unwrap_or(usize::MAX);
        self.context = tokens.saturating_mul(Usage::BYTES_A_TOKEN);
    }

    /// Takes the program's final totals for all of its calls. A price in the config overrides its bill.
    pub fn count_all(&mut self, input: u64, output: u64, bill: Option<f64>) {
        let total = input.saturating_add(output);
        if total > 0 && total >= self.input.saturating_add(self.output) {
            (self.input, self.output) = (input, output);
            self.bill = bill.filter(|usd| self.price.is_none() && *usd > 0.0);
        }
    }

    /// Records an answer of this size. If nothing has been counted, its usage is estimated, as it cannot have been
    /// free.
    pub fn answered(&mut self, bytes: usize) {
        self.under_way = false;
        if self.used().is_nothing() {
            self.guess(Some(bytes));
        }
    }

    pub fn fail_call(&mut self, failure: Failure) {
        self.under_way &= failure.may_have_cost();
        self.lose_call();
    }

    /// Charges for the call that is under way, if one is.
    pub fn lose_call(&mut self) {
        if std::mem::take(&mut self.under_way) {
            self.guess(None);
        }
    }

    fn guess(&mut self, received: Option<usize>) {
        self.guessed = self.guessed + Usage::guessed(self.context, received, self.price);
    }
}
