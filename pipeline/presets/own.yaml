# Models side by side on your own log. `knowtrace init DIR --data LOG` fills in `datasets`.
datasets:
  log: {source: own}

split:
  seed: 0

train:
  datasets: [log]
  folds: [1, 2, 3, 4, 5]
  seed: 0
  max_epochs: 100
  patience: 5

# These are the quick ones. To add a slower one, such as sakt, akt, akt_rasch or simplekt, add a line.
models:
  bkt: {}
  ktm: {}
  dkt: {dropout: 0.2}
  dkt_qs: {}
  dkvmn: {}
  kqn: {}
  atkt: {}
  gikt: {}
  tally: {patience: 2}

ablations: {}
audits: {}
kqn_analyses: {}

gate:
  tolerance: 0.005
