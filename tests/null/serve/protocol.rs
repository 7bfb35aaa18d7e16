//! Version 1 on the wire, peers of later versions, and peers whose words cannot be trusted.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use hmac::{Hmac, Mac};
use serde_json::{Value, json};

use super::mock::{CLIENT, GREETING, Mock, SERVER, literal};
use super::{Serve, assert_has};
use crate::common::job::{Job, poll};
use crate::common::null::Null;

/// A real client, and the mock server that it has reached.
fn called_by(null: &Null, arguments: &str) -> (Job, Mock) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let client = null.start(&format!(
        "{arguments} -p {} 127.0.0.1",
        listener.local_addr().unwrap().port()
    ));
    let (stream, _) =
        poll(60, || listener.accept().ok()).unwrap_or_else(|| panic!("no call: {client:?}"));
    (client, Mock::new(stream, SERVER))
}

#[test]
fn a_version_1_client_is_served() {
    let serve = Serve::start("");
    serve.mock().finish();
    let line = "write-bw ok host=old-client device=null0 sizes=1 bytes=65536 messages=1000 gbit_per_s=1.048576";
    assert_has(&serve.log(1)[0], line);
    assert_has(&serve.job.stderr(), " dlid=7 ");
}

#[test]
fn a_version_1_server_is_understood_and_sent_no_setting_that_it_lacks() {
    let null = Null::new();
    let (client, mock) = called_by(&null, "write-bw -n 1000");
    mock.finish();
    let run = client.wait().ok();
    assert_eq!(
        (&run.report["remote"]["host"], run.null_total("dlid")),
        (&json!("old-server"), 9)
    );
    let known = &literal(CLIENT, "test")["test"]["plan"];
    for (name, value) in run.report["settings"].as_object().unwrap() {
        let off = [Value::Null, json!(false), json!([])];
        assert!(
            known
                .get(name)
                .map_or(off.contains(value), |known| known == value),
            "{name} is {value}"
        );
    }
}

fn mac(role: &str, challenge: &[u8], nonce: &[u8]) -> Value {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"c0ffee").unwrap();
    json!(
        *mac.chain_update(role)
            .chain_update(challenge)
            .chain_update(nonce)
            .finalize()
            .into_bytes()
    )
}

#[test]
fn the_secret_is_proved_as_in_version_1_and_a_proof_serves_once() {
    let serve = Serve::after("echo c0ffee >secret", "--secret-file secret");
    let (mut mock, nonce) = (serve.mock(), [7; 32]);
    let challenge: Vec<u8> = serde_json::from_value(mock.expect("challenge")).unwrap();
    let proof =
        json!({"proof": {"nonce": nonce, "mac": mac("rdmabench client", &challenge, &nonce)}});
    mock.send(&proof);
    assert_eq!(
        mock.expect("admitted"),
        mac("rdmabench server", &challenge, &nonce)
    );
    let mut again = serve.mock();
    again.send(&proof);
    assert_has(&again.failure(), "secret is wrong");

    let (client, mut echo) = called_by(&serve.null, "write-bw --secret-file secret");
    echo.send(&json!({"challenge": nonce}));
    let own_proof = echo.expect("proof")["mac"].take();
    echo.send(&json!({"admitted": own_proof}));
    client
        .wait()
        .exits(1)
        .says("the server does not hold the shared secret");
}

#[test]
fn a_later_client_is_served_unless_it_turns_on_a_setting_that_is_unknown_here() {
    let serve = Serve::start("");
    let mut later = TcpStream::connect(("127.0.0.1", serve.null.port)).unwrap();
    later.write_all(b"6.29\0rdmabench\x02\x01").unwrap();
    let mut answer = [0; 16];
    later.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, GREETING);

    let fact = |message: &mut Value| message["new_fact"] = json!({"of": ["any", "shape"]});
    let off = |test: &mut Value| {
        (test["plan"]["a"], test["plan"]["b"], test["plan"]["c"]) =
            (json!(null), json!(false), json!([]))
    };
    serve
        .mock()
        .with("offer", |rails| fact(&mut rails[0]))
        .with("test", off)
        .with("connected", fact)
        .with("seen", fact)
        .finish();

    let refusal = |edit: fn(&mut Value)| {
        serve
            .mock()
            .with("test", |test| edit(&mut test["plan"]))
            .failure()
    };
    assert_has(
        &refusal(|plan| plan["dc_streams"] = json!(0)),
        "does not know the test's `dc_streams`",
    );
    assert_has(
        &refusal(|plan| plan["stop"]["or_seconds"] = json!(5)),
        "does not know the test's `or_seconds`",
    );
    assert_has(
        &refusal(|plan| plan["transport"] = json!("RD")),
        "unknown variant `RD`",
    );
    assert_has(
        &refusal(|plan| plan["transport"] = json!("RD")),
        "upgrade the server",
    );
}

#[test]
fn a_message_out_of_turn_or_without_sense_ends_only_that_visit() {
    let serve = Serve::start("");
    for phase in [
        "proof",
        "offer",
        "test",
        "keys",
        "connected",
        "ready",
        "done",
        "seen",
    ] {
        for (message, cause) in [
            (json!({"queued": 1}), "sent Queued out of turn"),
            (json!(7), "makes no sense"),
        ] {
            let mut mock = serve.mock().until(phase);
            mock.send(&message);
            assert_has(&mock.failure(), cause);
        }
    }
    serve.mock().finish();
}

/// Puts `value` in place of every number or text of its kind.
fn replace_all(message: &mut Value, value: &Value) {
    match message {
        Value::Array(items) => items.iter_mut().for_each(|item| replace_all(item, value)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| replace_all(field, value)),
        Value::Number(number) if number.is_u64() == value.is_u64() => *message = value.clone(),
        _ => {}
    }
}

#[test]
fn the_largest_numbers_overflow_nothing() {
    let serve = Serve::start("");
    let mut mock = serve
        .mock()
        .with("test", |test| test["plan"]["repeat"] = 2.into());
    mock = mock
        .with("keys", |keys| keys["keys"][0]["address"] = u64::MAX.into())
        .until("ready");
    let mut seen = literal(CLIENT, "seen");
    [json!(u64::MAX), json!(f64::MAX)]
        .iter()
        .for_each(|most| replace_all(&mut seen, most));
    for _ in 0..2 {
        mock.send(&json!("ready"));
        mock.expect("done");
        mock.send(
            &json!({"beat": {"completions": u64::MAX, "packets": u64::MAX, "messages": u64::MAX, "seconds": -1}}),
        );
        [&json!({"done": u64::MAX}), &seen]
            .into_iter()
            .for_each(|message| mock.send(message));
        mock.expect("seen");
    }
    mock.send(&json!("bye"));
    assert_has(&serve.log(1)[0], "write-bw ok");
}

const HOSTILE: &str = "x\x1b[2J\r\nforged ok\u{202e}\u{9b}";

#[track_caller]
fn assert_escaped(printed: &str) {
    assert_has(printed, r"x\u{1b}[2J");
    assert!(
        !printed.contains(['\x1b', '\r', '\u{202e}', '\u{9b}']) && !printed.contains("\nforged"),
        "{printed:?}"
    );
}

#[test]
fn a_clients_words_are_escaped_in_the_log_and_on_a_servers_terminal() {
    let serve = Serve::start("");
    serve
        .mock()
        .with("connected", |end| end["host"] = HOSTILE.into())
        .finish();
    serve
        .mock()
        .with("test", |test| test["plan"][HOSTILE] = 1.into())
        .failure();
    serve
        .mock()
        .until("done")
        .send(&json!({"failed": {"kind": "new_kind", "message": HOSTILE}}));
    let log = serve.log(3);
    log.iter().for_each(|line| assert_escaped(line));
    assert!(
        !log.iter()
            .any(|line| line.contains("forged ok") && line.contains("host=x")),
        "{log:?}"
    );

    let null = Null::new();
    let server = null.start(&format!("write-bw -n 5 --bind 127.0.0.1 -p {}", null.port));
    null.wait_for_listener();
    let mock = Mock::client(null.port).with("test", |test| test["given"]["iters"] = HOSTILE.into());
    mock.with("connected", |end| {
        end["rails"][0]["netdev"] = HOSTILE.into()
    })
    .finish();
    let server = server.wait().ok();
    [&server.stdout, &server.stderr]
        .into_iter()
        .for_each(|printed| assert_escaped(printed));
}

#[test]
fn a_servers_words_are_escaped_on_the_clients_terminal() {
    let null = Null::new();
    let (client, mock) = called_by(&null, "write-bw -n 1000");
    let mut mock = mock
        .with("connected", |end| end["host"] = HOSTILE.into())
        .until("seen");
    mock.send(&json!({"failed": {"kind": "transfer", "message": HOSTILE}}));
    let run = client.wait().exits(1);
    [&run.stdout, &run.stderr]
        .into_iter()
        .for_each(|printed| assert_escaped(printed));
    assert_eq!(run.report["remote"]["host"], HOSTILE);
}
