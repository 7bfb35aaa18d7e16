//! Judges what was read from an InfiniBand fabric: its links, ports, counters and paths.

pub mod counters;
pub mod link;
pub mod path;
mod port;
pub mod subnet;

/// The findings of `port`, `path` and `fabric`, and of a test that watches its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    ChangeNotConfirmed,
    CounterSaturated,
    CountersCleared,
    CountersUnreadable,
    DuplicateGuid,
    LinkSpeedLimited,
    LinkSpeedTrainingFailed,
    LinkWidthLimited,
    LinkWidthTrainingFailed,
    MtuMismatch,
    NoSubnetManager,
    PathBottleneck,
    PeerSilent,
    PortCongested,
    PortDisabled,
    PortDown,
    PortErrors,
    PortErrorsRose,
    PortNotActive,
    PortUnreadable,
    TooManyHops,
    VlsMismatch,
}
