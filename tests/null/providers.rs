//! Each provider's quirks, as modes of the null device.
