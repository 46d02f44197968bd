//! The rules of a run and of a loop that watches, on the pure engine, with a clock that the test moves.
//!
//! | Promise | Mostly in |
//! |---|---|
//! | 1. What was approved is what runs | `plans`, `gates`, `rollouts`, `holds`, `worktrees` |
//! | 2. At most once | `crashes`, `locks`, `schedules`, `extend` |
//! | 3. A gate is decided once | `gates`, `crashes` |
//! | 4. Only named people decide | `gates`, `autonomy` |
//! | 5. Every run ends | `endings`, `repeats`, `budgets`, and `stage` after every event |
//! | 6. Nothing fails silently | `findings`, `resolution`, `news`, `endings`, `report`, `pulse`, `escalations`, `stalls` |
//! | 7. Data stays data | `steps`, `plans`, `agents`, `wording`, `wording_unasked`, `report` |

mod agents;
mod alert_fixes;
mod alerts;
mod artifacts;
mod audit;
mod autonomy;
mod budgets;
mod builtins;
mod contract;
mod crashes;
mod endings;
mod escalations;
mod extend;
mod finally;
mod findings;
mod for_each;
mod forms;
mod gates;
mod holds;
mod intake;
mod jump_hosts;
mod locks;
mod news;
mod paging;
mod pause;
mod plans;
mod props;
mod pulse;
mod push_back;
mod queues;
mod reminders;
mod repeats;
mod report;
mod resolution;
mod rollback;
mod rollouts;
mod schedules;
mod slots;
mod snooze;
mod stage;
mod stalls;
mod steps;
mod stop_rules;
mod triage;
mod verbs;
mod wording;
mod wording_agents;
mod wording_unasked;
mod worktrees;
mod written_plans;
