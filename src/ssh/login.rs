//! The names that ssh may be given. It passes them on to a shell in `ProxyCommand` and `Match exec`.

use std::net::Ipv6Addr;

pub const MAX_NAME_BYTES: usize = 253;

fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}

/// A link-local address ends in its interface, as in `fe80::1%ib0`.
pub fn is_ipv6(host: &str) -> bool {
    let (address, interface) = host.split_once('%').unwrap_or((host, "none"));
    address.parse::<Ipv6Addr>().is_ok() && is_plain(interface)
}

/// Whether `login` is `HOST` or `USER@HOST`.
pub fn is_login(login: &str) -> bool {
    let (user, host) = login.split_once('@').unwrap_or(("none", login));
    login.len() <= MAX_NAME_BYTES && is_plain(user) && (is_plain(host) || is_ipv6(host))
}

/// Why `word` is no login.
pub fn refusal(word: &str) -> String {
    format!(
        "'{word:.60}' is not a host: a name has up to {MAX_NAME_BYTES} letters, digits and . _ - \
         and starts with a letter or digit"
    )
}

pub fn without_user(login: &str) -> &str {
    login.rsplit('@').next().unwrap_or(login)
}
