# The metrics gate on real data: one fold of two small datasets, with a short schedule.
datasets:
  assist09: {source: published}
  statics11: {source: published}

split:
  seed: 0

train:
  datasets: [assist09, statics11]
  folds: [1]
  seed: 0
  max_epochs: 4
  patience: 4

models:
  bkt: {}
  dkt: {datasets: [assist09], dropout: 0.2}
  kqn: {datasets: [statics11]}
  atkt: {datasets: [statics11], epsilon: 12, learning_rate: 0.003}
  gikt: {datasets: [assist09]}
  tally: {datasets: [assist09], trees: 50}

ablations: {}
audits: {}
kqn_analyses: {}

gate:
  tolerance: 0.005
  per_model: {dkt: 0.006} # from its spread over seeds
