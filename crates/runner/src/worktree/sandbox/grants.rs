//! Which files a sandboxed step may read and write.
//!
//! Landlock rules can only allow access, and a rule for a folder covers all that is in it. So if a folder holds
//! something private, each of its other entries is allowed separately, and the folder itself cannot be listed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use landlock::{ABI, Access, AccessFs, BitFlags, PathBeneath, RulesetCreated, RulesetCreatedAttr};
use nix::fcntl::OFlag;

use super::SandboxPolicy;
use crate::worktree::git;
use crate::worktree::make::ALTERNATES;

/// The system paths that a step may read. In `/proc`, Landlock itself hides the memory, variables and open files of
/// processes outside the sandbox.
const SYSTEM: [&str; 18] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/opt",
    "/etc",
    // This is listed separately because it is often a link into `/run`.
    "/etc/resolv.conf",
    "/nix/store",
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/dev/random",
    "/dev/urandom",
];

const SINKS: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];

const SECRETS: [&str; 14] = [
    "/etc/credstore",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/krb5.keytab",
    "/etc/letsencrypt",
    "/etc/loopbot",
    "/etc/pki/tls/private",
    "/etc/security/opasswd",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/sudoers",
    "/etc/wireguard",
];

/// Git follows a chain of repositories that borrow objects from each other only this far.
const MOST_ALTERNATES: usize = 6;

pub(super) fn add(rules: RulesetCreated, abi: ABI, policy: &SandboxPolicy) -> io::Result<RulesetCreated> {
    let place = &policy.place;
    let read = AccessFs::from_read(abi);
    let mut readable: Vec<_> = SYSTEM.iter().map(PathBuf::from).chain(policy.sandbox.read.iter().cloned()).collect();
    alternate_object_dirs(&place.git_dir.join("objects"), MOST_ALTERNATES, &mut readable)?;
    let keys = readable.iter().map(|folder| folder.join(".ssh")).filter(|keys| keys.symlink_metadata().is_ok());
    let private = policy.private.iter().cloned().chain(SECRETS.map(PathBuf::from)).chain(keys);

    let hidden = private.flat_map(|path| real_places(&path)).collect::<Vec<_>>();
    let mut grants = Grants { rules, abi };
    for path in readable {
        if let Some(real) = if_there(path.canonicalize())? {
            grants.read_around(&real, &hidden)?;
        }
    }
    for sink in SINKS {
        grants.allow(Path::new(sink), AccessFs::ReadFile | AccessFs::WriteFile)?;
    }
    for own in [&place.folder.snapshot(), &place.folder.work(), &place.git_dir] {
        grants.allow(own, read)?;
    }
    let devices = AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev;
    for own in [&place.root, &place.scratch] {
        grants.allow(own, AccessFs::from_all(abi) & !devices)?;
    }
    Ok(grants.rules)
}

struct Grants {
    rules: RulesetCreated,
    abi: ABI,
}

impl Grants {
    fn read_around(&mut self, path: &Path, hidden: &[PathBuf]) -> io::Result<()> {
        if hidden.iter().any(|hidden| path.starts_with(hidden)) {
            return Ok(());
        }
        if !hidden.iter().any(|hidden| hidden.starts_with(path)) {
            return self.allow(path, AccessFs::from_read(self.abi));
        }
        for entry in if_there(fs::read_dir(path))?.into_iter().flatten() {
            self.read_around(&entry?.path(), hidden)?;
        }
        Ok(())
    }

    /// Allows access to a path. A link gets no rule, since Landlock judges its target by where that really is.
    fn allow(&mut self, path: &Path, mut access: BitFlags<AccessFs>) -> io::Result<()> {
        let opened = File::options().read(true).custom_flags((OFlag::O_PATH | OFlag::O_NOFOLLOW).bits()).open(path);
        let Some(file) = if_there(opened)? else { return Ok(()) };
        let found = file.metadata()?;
        if !found.is_dir() {
            access &= AccessFs::from_file(self.abi);
        }
        if !found.is_symlink() {
            (&mut self.rules).add_rule(PathBeneath::new(file, access)).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

/// Returns the path's real location, and the targets of any links directly inside it, as keys in `~/.ssh` are often
/// links.
fn real_places(path: &Path) -> Vec<PathBuf> {
    // Errors are ignored, since the bot cannot find the links in a folder that it cannot list.
    let links = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let targets = links.filter(|entry| entry.is_symlink()).filter_map(|link| link.canonicalize().ok());
    // A path that does not exist yet is included, so that it is not readable once it does.
    let own = path.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)));
    own.into_iter().chain(targets).collect()
}

/// The folders that git reads objects from, besides this one.
fn alternate_object_dirs(objects: &Path, depth: usize, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let Some(depth) = depth.checked_sub(1) else { return Ok(()) };
    let listed = if_there(fs::read(objects.join(ALTERNATES)))?.unwrap_or_default();
    for line in listed.split(|byte| *byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(b"#")) {
        let lender = objects.join(git::path(line));
        alternate_object_dirs(&lender, depth, found)?;
        found.push(lender);
    }
    Ok(())
}

/// Returns `None` for a path that the bot itself cannot reach, since such a path needs no rule.
fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    let absent = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::PermissionDenied];
    match result {
        Err(error) if absent.contains(&error.kind()) => Ok(None),
        result => result.map(Some),
    }
}
