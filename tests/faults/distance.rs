//! Redis at a distance, and under pressure.
