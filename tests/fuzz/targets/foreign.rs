#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rdmabench::fuzzing::foreign(bytes));
