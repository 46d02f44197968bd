//! How an `apply` step goes through a plan for each of several hosts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutRules {
    /// The last size repeats.
    pub waves: Vec<WaveSize>,
    /// How long to wait after a wave, before its hosts are verified a second time.
    pub soak: Option<Duration>,
    /// How many hosts may fail, over all waves, before no further host starts.
    pub max_failures: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaveSize {
    Hosts(u32),
    /// A share of all the hosts, rounded up.
    Percent(u32),
}

impl Default for RolloutRules {
    fn default() -> Self {
        Self { waves: vec![WaveSize::Hosts(1), WaveSize::Percent(25)], soak: None, max_failures: 0 }
    }
}

impl RolloutRules {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// How many of these hosts each wave has. The sizes add up to `hosts`.
    pub fn sizes(&self, hosts: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        let mut left = hosts;
        while left > 0 {
            let size = match self.waves.get(sizes.len()).or(self.waves.last()) {
                Some(WaveSize::Hosts(count)) => *count as usize,
                Some(WaveSize::Percent(percent)) => (hosts * *percent as usize).div_ceil(100),
                None => 1,
            };
            sizes.push(size.clamp(1, left));
            left -= size.clamp(1, left);
        }
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_size_repeats_and_a_percentage_rounds_up() {
        let usual = RolloutRules::default();
        assert_eq!((usual.sizes(12), usual.sizes(5), usual.sizes(1)), (vec![1, 3, 3, 3, 2], vec![1, 2, 2], vec![1]));
        let waves = vec![WaveSize::Hosts(2), WaveSize::Percent(100)];
        assert_eq!(RolloutRules { waves, ..usual }.sizes(7), [2, 5]);
    }
}
