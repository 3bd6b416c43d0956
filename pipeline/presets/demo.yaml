# A small study of simulated students, with every kind of stage. It needs no network.
datasets:
  simulated:
    source: simulated
    simulation: {students: 800, mean_answers: 120, seed: 0}

split:
  seed: 0

train:
  datasets: [simulated]
  folds: [1, 2]
  seed: 0
  max_epochs: 30
  patience: 3

models:
  bkt: {cap: 0.5}
  dkt: {embedding: 32, hidden: [32], dropout: 0.2, learning_rate: 0.01}
  kqn: {vector_size: 32, hidden: 32, mlp_hidden: 32, dropout: 0.1, learning_rate: 0.01}
  atkt: {skill_embedding: 32, answer_embedding: 16, hidden: 32, attention_size: 32, epsilon: 2, learning_rate: 0.01}
  gikt: {embedding: 32, hidden: 32, learning_rate: 0.01}
  tally: {embedding: 32, hidden: 32, learning_rate: 0.005}

ablations:
  atkt:
    model: atkt
    dataset: simulated
    folds: [1]
    tables:
      adversarial:
        curves: true
        variants:
          without AT: {beta: 0}
          with AT: {}

audits:
  repeated_rows:
    model: dkt
    replica: dkt
    dataset: simulated
    fold: 1
    steps:
      - label: one row per skill of an answer (leaks)
        procedure: {row_per_skill: true}
      - label: one row per answer

kqn_analyses:
  simulated: {dataset: simulated, fold: 1, clusters: 4}

gate:
  tolerance: 0.005
  per_model: {dkt: 0.015, kqn: 0.014, atkt: 0.007} # from their spread over seeds
