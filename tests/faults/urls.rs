//! URLs as providers and other clients write them.
