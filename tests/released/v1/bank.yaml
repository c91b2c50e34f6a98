faults: [{match: credit, status: 502, when: after-commit}]
