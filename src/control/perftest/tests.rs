//! The layouts byte by byte, and seeded properties of the parsers.

use std::net::Ipv4Addr;

use fastrand::Rng;

use super::fuzz;
use super::key::{BINARY_LENGTHS, Key, TEXT_LENGTHS};
use super::opening;
use super::summary::Summary;
use super::terms::{self, Extent, Terms};
use crate::model::plan::Settings;
use crate::model::qp_info::QpInfo;
use crate::model::report::Measurement;
use crate::model::spec::PerftestUnit;
use crate::model::spec::{AtomicOperation, Exchange, Stop, Verb};

fn hex(bytes: &[u8]) -> String {
    bytes
        .chunks(4)
        .map(|word| word.iter().map(|byte| format!("{byte:02x}")).collect())
        .collect::<Vec<String>>()
        .join(" ")
}

fn key() -> Key {
    let keys = QpInfo {
        qp: 0x11,
        psn: 0xa0_8924,
        address: 0x7f59_8887_6000,
        key: 0x2a5,
        ..QpInfo::default()
    };
    Key {
        lid: 7,
        reads: 16,
        keys,
        gid: Some((3, Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped())),
    }
}

fn terms(size: u32, iterations: u64) -> Terms {
    let plan = Settings {
        verb: Verb::Atomic,
        atomic_operation: Some(AtomicOperation::FetchAndAdd),
        exchange: Exchange::RdmaCm,
        sizes_bytes: vec![size],
        qps: 4,
        ..Settings::default()
    };
    Terms::new(
        &plan,
        Extent {
            size_bytes: None,
            all_sizes: false,
            iterations,
            seconds: 5,
        },
        PerftestUnit::Mebibytes,
        16,
    )
}

fn random_key(random: &mut Rng) -> Key {
    let qp = random.u32(2..0xff_ffff);
    let psn = random.u32(..1 << 24);
    let keys = QpInfo {
        qp,
        psn,
        address: random.u64(..1 << 63),
        key: random.u32(..),
        target_qp: None,
        srq: random.bool().then(|| random.u32(1..1 << 24)),
    };
    Key {
        lid: random.u16(..),
        reads: random.u16(..),
        keys,
        gid: random.bool().then(|| (0, random.u128(..).into())),
    }
}

fn random_result(random: &mut Rng) -> (u32, Measurement, PerftestUnit) {
    let size = 1 << random.u32(..24);
    let measured = Measurement::new(size, random.u64(1..1 << 32), 0.01 + random.f64() * 1000.0);
    let unit = if random.bool() {
        PerftestUnit::Gigabits
    } else {
        PerftestUnit::Mebibytes
    };
    (
        size,
        Measurement {
            peak_gbit_per_s: Some(measured.gbit_per_s * 2.0),
            ..measured
        },
        unit,
    )
}

#[test]
fn a_key_on_tcp_is_text_in_one_of_two_forms() {
    let start = "0007:0010:000011:a08924:000002a5:00007f5988876000:";
    let gid = "00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:01:";
    let texts = [Key { gid: None, ..key() }, key()].map(Key::to_text);
    assert_eq!(
        texts,
        [
            format!("{start}00000000\0"),
            format!("{start}{gid}00000000:\0")
        ]
        .map(String::into_bytes)
    );
    assert_eq!(texts.map(|text| text.len()), TEXT_LENGTHS);
}

#[test]
fn a_key_on_a_qp_grew_by_eight_bytes_before_its_gid() {
    let start = "00000007 00000010 00000011 00a08924 000002a5 00000000 00007f59 88876000";
    let end = "00000000 00000000 0000ffff c0000201 00000000 00000003";
    assert_eq!(hex(&key().to_binary(56)), format!("{start} {end}"));
    assert_eq!(
        hex(&key().to_binary(64)),
        format!("{start} 00000000 00000000 {end}")
    );
    assert!(hex(&Key { gid: None, ..key() }.to_binary(56)).ends_with("00000000 ffffffff"));
    let mut padded = key().to_binary(64);
    padded[20..24].fill(0xee);
    assert_eq!(Key::from_binary(&padded), Ok(key()));
}

#[test]
fn the_negotiation_has_perftests_layout() {
    let bytes = terms(8, 1000).encode(320);
    assert_eq!(
        hex(&bytes[..80]),
        "00000000 00000000 00000005 00000001 00000001 00000000 00000001 00000000 00000000 00000008 \
         00000000 000003e8 00000000 00000004 00000005 00000001 00000000 00000000 00000000 00000000"
    );
    assert_eq!(bytes[224..228], 16u32.to_ne_bytes());
    assert!(
        bytes[80..224]
            .iter()
            .chain(&bytes[228..])
            .all(|&byte| byte == 0)
    );
    assert_eq!(
        Terms::parse(&bytes[..312]).unwrap().stop(),
        Some(Stop::Count {
            messages_per_qp: 1000
        })
    );
}

#[test]
fn differences_in_the_negotiation_are_named_by_flag() {
    let named = ["-s is 8 here and 64 there", "-n is 1000 here and 5 there"];
    assert_eq!(terms(8, 1000).differences(&terms(64, 5)), named);
    let mut bytes = terms(8, 1000).encode(320);
    bytes[7] = 5;
    assert_eq!(
        terms(8, 1000).differences(&Terms::parse(&bytes).unwrap()),
        ["-c is RC here and DC there"]
    );
    bytes[7] = 7;
    assert_eq!(
        Terms::parse(&bytes),
        Err("the unknown value 7 for -c".into())
    );
}

#[test]
fn a_result_is_two_integers_and_three_doubles() {
    let measured = Measurement {
        peak_gbit_per_s: Some(16.0),
        ..Measurement::new(1000, 2_000_000, 2.0)
    };
    assert_eq!(
        hex(&Summary::encode(1000, &measured, PerftestUnit::Gigabits)),
        "00000000 000003e8 00000000 001e8480 40300000 00000000 40200000 00000000 3ff00000 00000000"
    );
}

#[test]
fn the_opening_messages_take_only_what_a_host_could_have() {
    assert_eq!([256, 4096].map(opening::mtu_message), [b"1\0", b"5\0"]);
    assert_eq!(opening::page_bytes(&[0, 1, 0, 0]), Ok(65536));
    assert_eq!(opening::cache_line_bytes(&[0, 0, 0, 0x80]), Ok(128));
    assert!(
        [[0; 4], [0x80, 0, 0, 0], [0, 0, 0x10, 1]]
            .iter()
            .all(|bytes| opening::page_bytes(bytes).is_err())
    );
    assert!(
        [b"0\0", b"6\0", b"55"]
            .iter()
            .all(|bytes| opening::mtu_bytes(*bytes).is_err())
    );
}

#[test]
fn what_is_encoded_is_parsed_back_and_a_result_shows_its_unit() {
    let mut random = Rng::with_seed(1);
    for _ in 0..2000 {
        let key = random_key(&mut random);
        assert_eq!(Key::from_text(&key.to_text()), Ok(key));
        assert_eq!(
            BINARY_LENGTHS.map(|length| Key::from_binary(&key.to_binary(length))),
            [Ok(key), Ok(key)]
        );
        let terms = terms(random.u32(1..), random.u64(..));
        assert!(
            terms::LENGTHS
                .iter()
                .all(|&length| Terms::parse(&terms.encode(length)).as_ref() == Ok(&terms))
        );
        let (size, sent, unit) = random_result(&mut random);
        let heard = Summary::parse(&Summary::encode(size, &sent, unit)).unwrap();
        assert_eq!(
            (heard.size_bytes, heard.measurement.messages, heard.unit),
            (size, sent.messages, Some(unit))
        );
        assert!((heard.measurement.peak_gbit_per_s.unwrap() / sent.gbit_per_s - 2.0).abs() < 1e-9);
        assert!((heard.measurement.seconds / sent.seconds - 1.0).abs() < 1e-9);
    }
}

#[test]
fn a_text_key_with_a_foreign_or_missing_character_is_refused() {
    for text in [key().to_text(), Key { gid: None, ..key() }.to_text()] {
        for place in 0..text.len() {
            for foreign in [b'g', b'+', b'-', b' ', 0xff] {
                assert!(
                    Key::from_text(&[&text[..place], &[foreign], &text[place + 1..]].concat())
                        .is_err()
                );
            }
            assert!(Key::from_text(&[&text[..place], &text[place + 1..]].concat()).is_err());
        }
    }
}

#[test]
fn no_damage_to_a_message_makes_a_parser_panic_or_accept_nonsense() {
    let mut random = Rng::with_seed(2);
    for _ in 0..20_000 {
        let (size, sent, unit) = random_result(&mut random);
        let mut bytes = match random.u8(..5) {
            0 => random_key(&mut random).to_text(),
            1 => random_key(&mut random).to_binary(BINARY_LENGTHS[random.usize(..2)]),
            2 => terms(size, sent.messages).encode(320),
            3 => Summary::encode(size, &sent, unit),
            _ => opening::mtu_message(256 << random.u32(..5)),
        };
        for _ in 0..random.u8(..4) {
            let place = random.usize(..bytes.len());
            bytes[place] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
        }
        fuzz(&bytes);
    }
}
