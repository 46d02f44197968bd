//! Blocks the sockets that Landlock leaves open. Access to an ssh-agent's or Docker's socket would undo the whole
//! sandbox.

use std::collections::BTreeMap;

use nix::libc;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// The same call has a second number in the x32 convention.
const CONVENTIONS: &[i64] = if cfg!(target_arch = "x86_64") { &[0, 0x4000_0000] } else { &[0] };

/// A seccomp filter. `unix` says that Landlock itself can keep Unix sockets within the sandbox.
pub(super) fn filter(network: bool, unix: bool) -> Result<BpfProgram, BackendError> {
    let when = |argument, is, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            is,
            value.unsigned_abs().into(),
        )?])
    };
    let mut socket = Vec::new();
    let mut pair = Vec::new();
    if !network {
        socket.push(when(0, SeccompCmpOp::Ne, libc::AF_UNIX)?);
    }
    if !unix {
        socket.push(when(0, SeccompCmpOp::Eq, libc::AF_UNIX)?);
        // Unlike a stream pair, a datagram pair can send to any address. For Unix sockets, `SOCK_RAW` also means
        // datagrams.
        pair.extend([libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| when(1, SeccompCmpOp::MaskedEq(0xf), kind)));
    }
    let some = [(libc::SYS_socket, socket), (libc::SYS_socketpair, pair.into_iter().collect::<Result<_, _>>()?)];
    // A call with no rules is always denied. io_uring can make a socket without either call.
    let denied =
        some.into_iter().filter(|(_, rules)| !rules.is_empty()).chain([(libc::SYS_io_uring_setup, Vec::new())]);
    let denied: BTreeMap<_, _> =
        denied.flat_map(|(call, rules)| CONVENTIONS.iter().map(move |bit| (call | bit, rules.clone()))).collect();
    let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
    SeccompFilter::new(denied, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}
