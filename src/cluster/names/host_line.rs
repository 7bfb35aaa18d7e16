//! One line of a launcher's or scheduler's host file. A host runs one rank, so slots are passed over.

use super::{Parsed, is_ipv6};

/// The attributes of Open MPI, Hydra, Intel MPI and Torque that only place a launcher's own ranks.
const PLACEMENT: &str = "slots max_slots max-slots slots_max slots-max count max_count max-count cpu np gpus ifhn binding";
const USER: [&str; 4] = ["user", "username", "user-name", "user_name"];

fn is_count(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Grid Engine writes the host, its slots, its queue as `QUEUE@HOST`, and its cores.
fn is_grid_engine(words: &[&str]) -> bool {
    match words {
        [_, slots, queue, rest @ ..] => {
            let has_no_cores = matches!(rest, ["UNDEFINED" | "<NULL>"]);
            is_count(slots) && (queue.contains('@') || has_no_cores)
        }
        _ => false,
    }
}

/// Open MPI allows spaces around the sign, as in `slots = 4`.
fn join_attributes(words: &[&str]) -> Vec<String> {
    let mut joined: Vec<String> = Vec::new();
    for word in words {
        match joined.last_mut() {
            Some(last) if last.ends_with('=') || word.starts_with('=') => *last += word,
            _ => joined.push(word.to_string()),
        }
    }
    joined
}

/// The hosts that `words` name, each as `[USER@]HOST`. Ranges are not yet expanded.
pub fn entries(words: &[&str]) -> Parsed<Vec<String>> {
    if is_grid_engine(words) {
        return Ok(vec![words[0].into()]);
    }
    let mut entries: Vec<String> = Vec::new();
    let mut in_binding = false;
    for word in join_attributes(words) {
        if let Some((key, value)) = word.split_once('=') {
            let key = key.to_ascii_lowercase();
            // A binding is a list of its own, whose commas have split it into words.
            in_binding |= key == "binding";
            if USER.contains(&key.as_str())
                && let Some(host) = entries.last_mut()
            {
                *host = format!("{value}@{host}");
            } else if key == "port" {
                return Err(format!(
                    "'{word:.60}' is not read; set the port in ~/.ssh/config"
                ));
            } else if !in_binding && !PLACEMENT.split(' ').any(|known| known == key) {
                return Err(format!(
                    "'{word:.60}' is not a host, nor an attribute such as slots=4"
                ));
            }
            continue;
        }
        // LSF follows each host with its slots.
        let is_slots = is_count(&word) && entries.last().is_some_and(|host| !is_count(host));
        if !is_slots && !in_binding {
            entries.push(without_slots(&word));
        }
    }
    Ok(entries)
}

/// Takes the login out of Hydra's `a:2`, Slurm's `a*2`, LSF's `2*a`, pdsh's `ssh:a` and `[::1]:2`.
fn without_slots(word: &str) -> String {
    let mut login = word;
    if let Some(rest) = login.strip_prefix("ssh:")
        && !is_count(rest)
    {
        login = rest;
    }
    match login.split_once('*') {
        Some((host, slots)) if is_count(slots) => login = host,
        Some((slots, host)) if is_count(slots) => login = host,
        _ => {}
    }
    // The user keeps its `@`.
    let (user, mut host) = login.split_at(login.find('@').map_or(0, |at| at + 1));
    if !is_ipv6(host)
        && let Some((name, slots)) = host.rsplit_once(':')
        && is_count(slots)
    {
        host = name;
    }
    let bracketed = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    if let Some(address) = bracketed
        && is_ipv6(address)
    {
        host = address;
    }
    format!("{user}{host}")
}

#[cfg(test)]
mod tests {
    use crate::cluster::names::hosts;

    #[test]
    fn each_launchers_file_gives_its_hosts_once_and_in_order() {
        for (writer, text) in [
            (
                "Open MPI",
                "# rack\nb slots=4 max_slots=8\na slots = 4\nb cpu=2 # again\n",
            ),
            ("Hydra", "b:2 binding=user:0,1\na:2 ifhn=a-ib0\n"),
            ("Intel MPI", "b:2 binding=map=0,3;domain=socket\na\nb:1\n"),
            ("Slurm", "b*4,a*2\n"),
            ("PBS", "b\nb\na\nB\n"),
            ("Torque", "b np=16 gpus=8\na np=16\n"),
            ("LSF's variable", "b 4 a 4"),
            ("LSF's listing", "4*b\n4*a\n"),
            (
                "Grid Engine",
                "b 4 all.q@b UNDEFINED\na 2 all.q@a 0,1:0,2\nb 1 big.q <NULL>\n",
            ),
            ("pdsh", "ssh:b,a\n"),
            (
                "DeepSpeed on Windows",
                "\u{feff}b slots=8\r\n\r\na slots=8\r\n",
            ),
        ] {
            assert_eq!(hosts(text).unwrap(), ["b", "a"], "{writer}");
        }
    }

    #[test]
    fn users_ranges_and_addresses_survive_the_slots() {
        for (text, expected) in [
            ("me@n[1-2]:4", "me@n1 me@n2"),
            ("a:2 user=me\nb username=you slots=2", "me@a you@b"),
            ("192.0.2.1:8 192.0.2.2", "192.0.2.1 192.0.2.2"),
            ("2001:db8::1:2 slots=2\n::1", "2001:db8::1:2 ::1"),
            (
                "[2001:db8::1]:2,me@[fe80::1%ib0]",
                "2001:db8::1 me@fe80::1%ib0",
            ),
        ] {
            assert_eq!(hosts(text).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn what_ssh_could_not_use_is_refused_with_its_line() {
        for (word, cause) in [
            ("b:x", "is not a host"),
            ("b:2:mlx5_0", "is not a host"),
            ("b user=-oProxyCommand", "is not a host"),
            ("b port=2222", "~/.ssh/config"),
            ("b slot=2", "nor an attribute"),
            ("me@a", "with another user"),
        ] {
            let message = hosts(&format!("a\n{word}")).unwrap_err();
            assert!(
                message.starts_with("line 2") && message.contains(cause),
                "{message}"
            );
        }
    }
}
