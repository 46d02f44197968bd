//! The people, hosts and channels that the config names. Rights are always checked against the current config.

mod groups;
mod on_call;
mod retention;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::groups::*;
pub use self::on_call::*;
pub use self::retention::*;
pub use self::window::*;
use crate::{
    Agent, AgentName, Cap, Chain, ChannelName, GateStep, HostName, Loop, PersonName, QueueName, RunId, Sandbox,
    Schedule, Sha256, Target, Telemetry, Timestamp, looks_generated, words,
};

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Config {
    pub timezone: Tz,
    /// This path is absolute.
    pub data_dir: PathBuf,
    pub people: BTreeMap<PersonName, Person>,
    pub groups: Groups,
    /// The roles that follow a rota.
    pub calendars: BTreeMap<String, Calendar>,
    /// Who has each of those roles at this moment.
    pub on_call: BTreeMap<String, BTreeSet<PersonName>>,
    pub pagers: BTreeMap<String, Pager>,
    pub ask: Option<AskSettings>,
    pub hosts: BTreeMap<HostName, Host>,
    pub channels: BTreeMap<ChannelName, Channel>,
    pub windows: BTreeMap<String, Window>,
    pub defaults: Defaults,
    /// The chat platforms that are switched on.
    pub platforms: BTreeSet<Platform>,
    /// Whether Slack calls the bot over HTTP. In that mode, a press that never arrives leaves no trace.
    pub slack_over_http: bool,
    pub digest: DigestSettings,
    pub dead_man: Option<DeadMan>,
    /// For each queue, the hosts and groups that its workers reach.
    pub queues: BTreeMap<QueueName, Vec<String>>,
    pub has_temporal: bool,
    /// The name of this machine, if replicas may run on other machines.
    pub machine: Option<String>,
    pub retention: Retention,
    /// How many steps may run at once, if the config says.
    pub max_steps: Option<usize>,
    pub agents: BTreeMap<AgentName, Agent>,
    /// The daily cap for all loops together, if the config sets one.
    pub daily: Option<Cap>,
    pub sandbox: Sandbox,
    pub telemetry: Telemetry,
    /// How many proofs a promotion needs, if the config says.
    pub evidence: Option<usize>,
    /// Whether the file has changed since this config was loaded, and cannot be read. That edit may have taken anyone's
    /// rights away.
    pub is_stale: bool,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct DigestSettings {
    pub when: DigestTime,
    pub channel: Option<ChannelName>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub enum DigestTime {
    /// The digest is sent each morning, provided that some loop runs unasked.
    #[default]
    Usual,
    At(Schedule),
    Off,
}

/// An address that raises the alarm when the bot stops calling it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadMan {
    pub url: Url,
    pub every: Duration,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Person {
    /// A person has one vote, however many accounts they have.
    pub accounts: Vec<Account>,
    pub roles: Vec<String>,
    /// The other names and the addresses by which a calendar knows them.
    pub aliases: Vec<String>,
    pub is_read_only: bool,
}

/// A person's account in one chat platform, or in the operating system.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub via: Via,
    pub id: String,
}

words! {
    Via {
        Slack = "slack",
        Telegram = "telegram",
        Cli = "cli",
        /// The person approved in advance, by promoting the loop.
        Autonomy = "autonomy",
    }
}

words! {
    Platform {
        Slack = "slack",
        Telegram = "telegram",
    }
}

impl Via {
    /// Returns the words that end a phrase such as "approved by ana *in Slack*".
    pub fn place(self) -> &'static str {
        match self {
            Self::Slack => "in Slack",
            Self::Telegram => "in Telegram",
            Self::Cli => "at a terminal",
            Self::Autonomy => "by a promotion",
        }
    }
}

impl Platform {
    pub fn via(self) -> Via {
        match self {
            Self::Slack => Via::Slack,
            Self::Telegram => Via::Telegram,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Slack => "Slack",
            Self::Telegram => "Telegram",
        }
    }
}

/// A known person, and the chat or terminal that they acted from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub name: PersonName,
    pub via: Via,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    pub reach: Reach,
    pub groups: Vec<String>,
    pub vars: BTreeMap<String, serde_json::Value>,
}

/// How the config says to reach a host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    Local,
    /// Any OpenSSH destination.
    Ssh(String),
}

pub type Channel = BTreeMap<Platform, Address>;

/// A place on one platform.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    pub chat: String,
    /// A Telegram forum's topic.
    pub topic: Option<i32>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Defaults {
    pub channel: Option<ChannelName>,
    pub escalate_to: Option<Chain>,
    pub approvers: Vec<String>,
    pub page_after: Option<PageAfter>,
}

impl Config {
    /// Lists the rotas' feeds, and each pager's, webhook's or pulse's address that has a key in it.
    pub fn secret_addresses(&self) -> impl Iterator<Item = &Url> {
        let hops = self.defaults.escalate_to.iter().flatten();
        let webhooks = hops.filter_map(|hop| if let Target::Webhook(url) = &hop.to { Some(url) } else { None });
        let called = self.pagers.values().map(|pager| &pager.url).chain(webhooks);
        let called = called.chain(self.dead_man.iter().map(|pulse| &pulse.url));
        let feeds =
            self.calendars.values().filter_map(|each| if let Calendar::Feed(url) = each { Some(url) } else { None });
        called.filter(|url| url.query().is_some() || looks_generated(url.path())).chain(feeds)
    }

    pub fn most_steps(&self) -> usize {
        self.max_steps.unwrap_or(64)
    }

    /// Returns the folder that steps know as `LOOP_RUN_DIR`.
    pub fn run_dir(&self, run: RunId) -> PathBuf {
        self.data_dir.join(format!("runs/{run}/work"))
    }

    pub fn daily_cap(&self) -> Cap {
        self.daily.unwrap_or(Cap::DAILY_FOR_THE_BOT)
    }

    pub fn proofs_needed(&self) -> usize {
        self.evidence.unwrap_or(5)
    }

    /// Returns a digest of the loop's files, and of its hosts' addresses, vars and queues.
    pub fn version_of(&self, manifest: &Loop) -> Sha256 {
        let names = self.hosts_in(&manifest.hosts);
        let hosts = self.hosts.iter().filter(|(name, _)| names.contains(*name));
        let hosts = hosts.map(|(name, host)| serde_json::json!([name, host.reach, host.vars]).to_string());
        let queues = names.iter().filter_map(|name| Some(format!("{name} {}", self.queues_of_host(name).next()?)));
        Sha256::of_parts([manifest.sha256.to_string()].into_iter().chain(hosts).chain(queues))
    }

    /// Returns the start of the current day, from which daily caps count.
    pub fn start_of_day(&self, now: Timestamp) -> Timestamp {
        let day = now.with_timezone(&self.timezone).date_naive();
        // Where clocks change at midnight, a day may begin at 01:00.
        let first = (0..3).find_map(|hour| day.and_hms_opt(hour, 0, 0)?.and_local_timezone(self.timezone).earliest());
        first.map_or(now, |first| first.to_utc())
    }

    pub fn identify(&self, account: &Account) -> Option<Actor> {
        let (name, _) = self.people.iter().find(|(_, person)| person.accounts.contains(account))?;
        Some(Actor { name: name.clone(), via: account.via })
    }

    /// Everyone whom a list of people, roles and user groups names, apart from those who can only look.
    pub fn people_in(&self, names: &[String]) -> BTreeSet<PersonName> {
        let groups = self.groups_in(names);
        let is_on_call = |name| names.iter().filter_map(|role| self.on_call.get(role)).any(|all| all.contains(name));
        let people = self.people.iter().filter(|(name, person)| {
            !person.is_read_only
                && (is_named(name.as_str(), &person.roles, names)
                    || self.is_in_any(&groups, person)
                    || is_on_call(*name))
        });
        people.map(|(name, _)| name.clone()).collect()
    }

    /// Every host that a list of hosts and groups names.
    pub fn hosts_in(&self, names: &[String]) -> BTreeSet<HostName> {
        let hosts = self.hosts.iter().filter(|(name, host)| is_named(name.as_str(), &host.groups, names));
        hosts.map(|(name, _)| name.clone()).collect()
    }

    /// Returns the name of a host or a group as the config has it. A phone may have changed the case of what was typed.
    pub fn spelling_of(&self, typed: &str) -> Option<&str> {
        let groups = self.hosts.values().flat_map(|host| &host.groups).map(String::as_str);
        let alike = self
            .hosts
            .keys()
            .map(HostName::as_str)
            .chain(groups)
            .filter(|name| name.to_lowercase() == typed.to_lowercase());
        alike.min_by_key(|name| *name != typed)
    }

    /// Returns a host, if a list of hosts and groups names it.
    pub fn host_among(&self, host: &HostName, names: &[String]) -> Option<&Host> {
        self.hosts.get(host).filter(|found| is_named(host.as_str(), &found.groups, names))
    }

    /// The people and roles that may decide a gate: its own, else its loop's, else the config's.
    pub fn approvers<'a>(&'a self, manifest: &'a Loop, gate: &'a GateStep) -> &'a [String] {
        gate.approvers.as_ref().or(manifest.approvers.as_ref()).unwrap_or(&self.defaults.approvers)
    }

    /// Everyone who may decide for a loop as a whole, or at any of its gates.
    pub fn loop_approvers(&self, manifest: &Loop) -> BTreeSet<PersonName> {
        self.people_in(&self.loop_approver_names(manifest))
    }

    pub fn channel_of<'a>(&'a self, manifest: &'a Loop) -> Option<&'a ChannelName> {
        manifest.channel.as_ref().or(self.defaults.channel.as_ref())
    }

    pub fn admins(&self) -> BTreeSet<PersonName> {
        let admins = self.people.iter().filter(|(_, person)| person.has_role("admin") && !person.is_read_only);
        admins.map(|(name, _)| name.clone()).collect()
    }

    /// Where to reach a person directly.
    pub fn direct_channel(&self, name: &PersonName) -> Channel {
        let accounts = self.people.get(name).into_iter().flat_map(|person| &person.accounts);
        let address = |account: &Account| {
            let platform = self.platforms.iter().find(|platform| platform.via() == account.via)?;
            Some((*platform, Address { chat: account.id.clone(), topic: None }))
        };
        accounts.filter_map(address).collect()
    }

    pub fn timezone_of(&self, manifest: &Loop) -> Tz {
        manifest.timezone.unwrap_or(self.timezone)
    }
}

pub(crate) fn is_named(own: &str, groups: &[String], names: &[String]) -> bool {
    names.iter().any(|name| name == own || groups.contains(name))
}
