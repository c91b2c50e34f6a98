description: Every kind of fault, each on its own charge.
env:
  CHARGES: ch_status ch_close ch_reset ch_hang ch_delay ch_truncate ch_garble ch_drip ch_stored ch_flight ch_late ch_expired
seed:
  charges:
    - {id: ch_status, amount: 20000, currency: usd}
    - {id: ch_close, amount: 20000, currency: usd}
    - {id: ch_reset, amount: 20000, currency: usd}
    - {id: ch_hang, amount: 20000, currency: usd}
    - {id: ch_delay, amount: 20000, currency: usd}
    - {id: ch_truncate, amount: 20000, currency: usd}
    - {id: ch_garble, amount: 20000, currency: usd}
    - {id: ch_drip, amount: 20000, currency: usd}
    - {id: ch_stored, amount: 20000, currency: usd}
    - {id: ch_flight, amount: 20000, currency: usd}
    - {id: ch_late, amount: 20000, currency: usd}
    - {id: ch_expired, amount: 20000, currency: usd}
    - {id: ch_crash, amount: 20000, currency: usd}
faults:
  - {match: refund, target: ch_status, status: 502, when: after-commit}
  - {match: refund, target: ch_close, kind: close}
  - {match: refund, target: ch_reset, kind: reset, when: after-commit}
  - {match: refund, target: ch_hang, kind: hang, seconds: 0.1}
  - {match: refund, target: ch_delay, kind: delay, seconds: 0.1}
  - {match: refund, target: ch_truncate, kind: truncate}
  - {match: refund, target: ch_garble, kind: garble}
  - {match: refund, target: ch_drip, kind: drip, seconds: 0.1}
  - {match: refund, target: ch_stored, kind: stored-500}
  - {match: refund, target: ch_flight, kind: in-flight, seconds: 0.1}
  - {match: refund, target: ch_late, kind: late-commit, seconds: 0.1}
  - {match: refund, target: ch_expired, kind: expired-key, attempt: 2}
  - {match: refund, target: ch_crash, kind: crash}
  - {match: GET /v1/refunds, kind: stale-read}
