//! The rules of a run, on the pure engine, with a clock that the test moves.
//!
//! | Promise | Mostly in |
//! |---|---|
//! | 1. What was approved is what runs | `plans`, `gates` |
//! | 2. At most once | `crashes`, `locks` |
//! | 3. A gate is decided once | `gates`, `crashes` |
//! | 4. Only named people decide | `gates` |
//! | 5. Every run ends | `endings`, `repeats`, and `stage` after every event |
//! | 6. Nothing fails silently | `findings`, `endings`, `report` |
//! | 7. Data stays data | `steps`, `plans`, `wording`, `report` |

mod crashes;
mod endings;
mod findings;
mod gates;
mod locks;
mod plans;
mod props;
mod push_back;
mod repeats;
mod report;
mod rollback;
mod stage;
mod steps;
mod wording;
