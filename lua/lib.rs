//! The Redis script behind `ratelimit-runtime`, which is the crate to depend on.
#![no_std]

/// Redis has no `require`, so this writes `import`. It gives a file as a function, which is what a Lua
/// chunk is anyway. The files have formats of their own, since captured locals would cost every run.
macro_rules! modules {
    ($($name:literal),+) => {
        concat!(
            "local function import(name)\n",
            include_str!("formats.lua"),
            $(
                "if name == '", $name, "' then return function(...)\n",
                include_str!(concat!($name, ".lua")),
                "end end\n",
            )+
            "end\n"
        )
    };
}

/// A script of `control/`, behind the keys and the functions that they all share.
macro_rules! on_the_board {
    ($file:literal) => {
        concat!(
            include_str!("control/keys.lua"),
            include_str!("control/board.lua"),
            include_str!($file)
        )
    };
}

/// The script that decides a batch of operations. `formats.lua` describes its input and its reply.
pub const SCRIPT: &str = concat!(
    modules!(
        "operation",
        "window",
        "sliding",
        "bucket",
        "slots",
        "lockout",
        "history",
        "amend",
        "queue",
        "reported"
    ),
    include_str!("formats.lua"),
    include_str!("batch.lua")
);

/// The script that reads a whole sliding log.
pub const READ_LOG: &str = include_str!("read_log.lua");

/// A process's heartbeat. `control/keys.lua` describes the keys of this script and those below.
pub const SYNC: &str = concat!(
    include_str!("control/keys.lua"),
    include_str!("control/heartbeat.lua"),
    include_str!("control/board.lua"),
    include_str!("control/callers.lua"),
    include_str!("control/sync.lua")
);

/// The script that tells the fleet of resets.
pub const ANNOUNCE: &str = on_the_board!("control/announce.lua");

/// The script that puts back overrides which Redis has lost.
pub const RESTORE: &str = on_the_board!("control/restore.lua");

/// The script that sets or ends an override.
pub const CHANGE: &str = on_the_board!("control/change.lua");

/// The script that reads overrides, processes and statistics.
pub const READ: &str = on_the_board!("control/read.lua");

/// The script that reads and replaces the plans.
pub const PLANS: &str = on_the_board!("control/plans.lua");

/// The script for the queue of alerts.
pub const ALERTS: &str = on_the_board!("control/alerts.lua");
