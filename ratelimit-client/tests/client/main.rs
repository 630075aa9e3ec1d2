//! A provider's client, against stand-ins: on a fake clock, and over loopback with Redis.

mod limit;
mod loopback;
mod simulated;
