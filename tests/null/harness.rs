//! What the other tests take for granted about the null device.

use crate::common::job::Pair;
use crate::common::null::Null;

#[test]
fn the_device_counts_what_stock_perftest_posts() {
    let null = Null::new();
    let line = format!("ib_write_bw -d null0 -F -s 8 -n 1000 -q 2 -p {}", null.port);
    let server = null.spawn(&format!("NULL_VERBS_LID=7 {line}"));
    null.wait_for_listener();
    let Pair { client, .. } = Pair {
        server,
        client: null.spawn(&format!("{line} 127.0.0.1")),
    }
    .wait()
    .ok();
    assert_eq!(
        [client.null_total("sends"), client.null_total("bytes")],
        [2000, 16000]
    );
    assert_eq!(client.null_qps()[1]["dlid"], 7);
}
