# The papers' study. docs/params.md explains each key; a model's settings are typed at the top of its file.

# `source: release` switches a dataset to the publisher's raw file.
datasets:
  assist09: {source: published}
  assist12: {source: published}
  ednet: {source: published, sample: 5000}
  statics11: {source: published}
  assist09_akt: {source: published}
  assist15: {source: published}
  assist17: {source: published}
  dbe_kt22: {source: published} # has times
  simulated: {source: simulated, simulation: {students: 3000, mean_answers: 100}}

split:
  seed: 0

train:
  datasets: [assist09, assist12, ednet, statics11, assist09_akt, assist15, assist17, dbe_kt22]
  folds: [1, 2, 3, 4, 5]
  seed: 0
  max_epochs: 100
  patience: 5

# Delete a model's `one_fold_on` and `datasets` to give it five folds everywhere.
models:
  bkt: {cap: 1}
  bkt_plus:
    cap: 0.5
    one_fold_on: [assist09, assist12, ednet]
    datasets: &papers_datasets [assist09, assist12, ednet, statics11, assist09_akt, assist15, assist17]
  ktm: {rank: 0}
  dkt:
    embedding: 200
    hidden: [200]
    dropout: 0.2
    learning_rate: 0.001
    per_dataset: # beside GIKT, GIKT's sizes
      assist09: {embedding: 100, hidden: [200, 100]}
      assist12: {embedding: 100, hidden: [200, 100]}
      ednet: {embedding: 100, hidden: [200, 100]}
  dkt_q: {datasets: *papers_datasets, one_fold_on: [statics11, assist09_akt, assist17]}
  dkt_qs:
    one_fold_on: [statics11, assist09_akt, assist15, assist17]
    per_dataset:
      assist09: {learning_rate: 0.001, average_epochs: 1.0, dropout: 0.1, embedding: 100}
      dbe_kt22: {learning_rate: 0.0006, average_epochs: 1.0, dropout: 0.4, embedding: 50}
  dkt_plus:
    datasets: *papers_datasets
    one_fold_on: [assist09, assist12, ednet]
    per_dataset:
      statics11: {reconstruction: 0.2, waviness_l1: 1, waviness_l2: 30}
      assist15: {reconstruction: 0.05, waviness_l1: 0.03}
      assist17: {waviness_l1: 0.3}
      assist09_akt: {learning_rate: 0.001, average_epochs: 1.0, dropout: 0.1, reconstruction: 0.02, waviness_l1: 0.072}
  dkvmn:
    datasets: *papers_datasets
    per_dataset:
      statics11: {slots: 50, value_size: 100}
      assist15: {value_size: 100}
  sakt: {datasets: *papers_datasets, one_fold_on: [assist09, assist12, ednet]}
  akt:
    datasets: *papers_datasets
    one_fold_on: [assist09, assist12, ednet]
    learning_rate: 0.001
    halve_every: 3
  akt_rasch:
    datasets: *papers_datasets
    learning_rate: 0.001
    halve_every: 3
    per_dataset:
      assist09_akt: {learning_rate: 0.00052, average_epochs: 0.0, dropout: 0.05, embedding: 256}
  simplekt:
    one_fold_on: [assist09, assist12, ednet]
    per_dataset:
      assist09_akt: {learning_rate: 0.00055, average_epochs: 1.0, dropout: 0.05, embedding: 128}
      dbe_kt22: {learning_rate: 0.00032, average_epochs: 1.0, dropout: 0.3, embedding: 64}
  gakt: {datasets: *papers_datasets, one_fold_on: [statics11, assist09_akt, assist17]}
  kqn:
    vector_size: 128
    dropout: 0.4
    learning_rate: 0.003
  atkt:
    epsilon: 10
    beta: 0.2
    learning_rate: 0.001
    per_dataset: # the paper's choices, and `knowtrace tune`'s for dbe_kt22
      statics11: {epsilon: 12}
      assist15: {epsilon: 15, beta: 1}
      assist17: {epsilon: 12, beta: 1}
      dbe_kt22: {learning_rate: 0.0013, average_epochs: 1.0, epsilon: 1.5, beta: 0.19}
  gikt:
    graph_layers: 3
    recap_size: 3
    related_skills: 4
    learning_rate: 0.001
    per_dataset:
      assist12: {related_skills: 0}
      assist09: {learning_rate: 0.001, average_epochs: 1.0, graph_dropout: 0.1, dropout: 0.2}
      dbe_kt22: {learning_rate: 0.0012, average_epochs: 1.0, graph_dropout: 0.1, dropout: 0.2}
  tally: {patience: 2}
  rekt: {datasets: [assist09, dbe_kt22], per_dataset: {dbe_kt22: {learning_rate: 0.001, average_epochs: 1.0, dropout: 0.2, weight_decay: 4.6e-06}}}
  qikt: {datasets: [assist09, dbe_kt22]}
  dimkt: {datasets: [assist09, dbe_kt22]}
  lpkt: {datasets: [assist09, dbe_kt22]}
  dkt_forget: {datasets: [assist09]}
  folibikt: {datasets: [assist09]}
  saint: {datasets: [assist09]}
  best_lr: {datasets: [assist09, dbe_kt22]}
  das3h: {} # needs times

# One stage per entry. A variant that equals another, or the main table's cell, is trained once.
ablations:
  gikt_assist09:
    model: gikt
    dataset: assist09
    folds: [1, 2, 3, 4, 5]
    tables: &gikt_tables
      layers: # the paper's Table 3
        variants:
          0 layers: {graph_layers: 0}
          1 layer: {graph_layers: 1}
          2 layers: {graph_layers: 2}
          3 layers: {graph_layers: 3}
      interaction: # Table 4
        variants:
          RHS: {recap_size: 0, related_skills: 0}
          RH: {recap_size: 0}
          RS: {related_skills: 0}
          RA: {attention: false}
          GIKT: {}
      recap: # Table 5
        variants:
          HE: {recap_selection: hard, recap_of: exercises}
          SE: {recap_selection: soft, recap_of: exercises}
          HS: {recap_selection: hard, recap_of: states}
          SS: {recap_selection: soft, recap_of: states}
  gikt_assist12: {model: gikt, dataset: assist12, folds: [1], tables: *gikt_tables}
  gikt_ednet: {model: gikt, dataset: ednet, folds: [1], tables: *gikt_tables}
  gikt_neighbours:
    model: gikt
    dataset: assist09
    folds: [1]
    tables:
      neighbours:
        variants:
          drawn once: {}
          redrawn, 4 draws averaged: {neighbour_redraws: 4}
  atkt_statics11: &atkt_tables
    model: atkt
    dataset: statics11
    folds: [1, 2, 3, 4, 5]
    tables:
      adversarial: # the paper's Table 4 and Figure 4
        curves: true
        variants:
          without AT: {beta: 0}
          with AT: {}
      attention: # Table 5, which has no adversarial step
        variants:
          without attention: {beta: 0, attention: false}
          with attention: {beta: 0}
  atkt_assist09_akt: {<<: *atkt_tables, dataset: assist09_akt}
  atkt_assist15: {<<: *atkt_tables, dataset: assist15}
  atkt_assist17: {<<: *atkt_tables, dataset: assist17}
  atkt_grid:
    model: atkt
    dataset: statics11
    folds: [1]
    tables:
      grid: # Table 3
        split: valid
        grid:
          epsilon: [1, 5, 10, 12, 15]
          beta: [0, 0.2, 0.5, 1, 2]
  dkt_statics11:
    model: dkt
    dataset: statics11
    folds: [1]
    tables:
      overfitting: # the ATKT paper's Figure 2
        curves: true
        variants:
          patience 30: {patience: 30}
          patience 5: {}
  tally_assist09:
    model: tally
    dataset: assist09
    folds: [1]
    tables:
      parts:
        split: valid
        variants:
          whole: {}
          no trees: {trees: 0}
          no patterns: {patterns: false}
          not standardised: {standardise: false}
          no features in the head: {head_features: false}
          no correction for ability: {correct_for_ability: false}
          no question dropout: {question_dropout: 0, rare_question_answers: 0}
          no averaged weights: {average_epochs: 0}
          two networks: {networks: 2}
  tally_dbe_kt22: {model: tally, dataset: dbe_kt22, folds: [1], tables: {times: {split: valid, grid: {times: [false, true]}}}}
  small_tally_assist17: &small_log
    model: tally
    dataset: assist17
    folds: [1]
    tables: {small_logs: {training_students: [30, 100]}}
  small_bkt_assist17: {<<: *small_log, model: bkt}
  small_ktm_assist17: {<<: *small_log, model: ktm}
  small_best_lr_assist17: {<<: *small_log, model: best_lr}
  small_dkt_qs_assist17: {<<: *small_log, model: dkt_qs}
  small_dkvmn_assist17: {<<: *small_log, model: dkvmn}
  small_tally_dbe_kt22: &small_dbe
    model: tally
    dataset: dbe_kt22
    folds: [1]
    tables: {small_logs: {training_students: [30, 100, 300]}}
  small_bkt_dbe_kt22: {<<: *small_dbe, model: bkt}
  small_ktm_dbe_kt22: {<<: *small_dbe, model: ktm}
  small_best_lr_dbe_kt22: {<<: *small_dbe, model: best_lr}
  small_dkt_qs_dbe_kt22: {<<: *small_dbe, model: dkt_qs}
  small_dkvmn_dbe_kt22: {<<: *small_dbe, model: dkvmn}
  # The spread over seeds, which the claims are judged against and the gate's tolerance is set from.
  seeds_gikt: &seeds
    model: gikt
    dataset: assist09
    folds: [1]
    tables:
      seeds:
        variants:
          seed 0: {seed: 0}
          seed 1: {seed: 1}
          seed 2: {seed: 2}
          seed 3: {seed: 3}
          seed 4: {seed: 4}
  seeds_atkt_statics11: {<<: *seeds, model: atkt, dataset: statics11}
  seeds_atkt_assist09_akt: {<<: *seeds, model: atkt, dataset: assist09_akt}
  seeds_dkt: {<<: *seeds, model: dkt}
  seeds_sakt: {<<: *seeds, model: sakt, dataset: statics11}
  seeds_tally: {<<: *seeds, model: tally}
  # Settings that the sources leave open.
  bkt_choice: {model: bkt, dataset: assist09, folds: [1], tables: {choice: {split: valid, grid: {cap: [0.3, 0.5, 1]}}}}
  ktm_choice:
    model: ktm
    dataset: assist09
    folds: [1]
    tables: {choice: {split: valid, grid: {rank: [0, 5, 10, 20], weight_decay: [1.0e-6, 1.0e-5, 1.0e-4]}}}
  gakt_choice: {model: gakt, dataset: assist09, folds: [1], tables: {choice: {split: valid, grid: {normalise: [false, true]}}}}
  kqn_choice: {model: kqn, dataset: assist09_akt, folds: [1], tables: {choice: {split: valid, grid: {dropout: [0, 0.4]}}}}

# Each step lists all its departures from the protocol. `run: false` marks hours of CPU time.
audits:
  atkt_softmax:
    model: atkt
    replica: atkt_released
    dataset: assist15
    fold: 1
    steps:
      - label: as released
        replica: true
        settings: {sees_padding: true, patience: 20, max_epochs: 150}
        procedure: {batch_windows: 24, epoch_by: valid_loss, scoring: cold}
        run: false
      - label: our batches, stopping and scoring
        replica: true
        settings: {sees_padding: true}
      - label: padding left out of the softmax
        replica: true
      - label: softmax over the history alone
  akt_softmax:
    model: akt
    replica: akt_unfixed
    dataset: assist15
    fold: 1
    steps:
      - label: as released
        replica: true
        settings: {sees_padding: true, feed_forward: 2048, learning_rate: 1.0e-5, halve_every: null, patience: 40, max_epochs: 300}
        procedure: {batch_windows: 24, scoring: cold}
        run: false
      - label: our sizes, schedule and scoring
        replica: true
        settings: {sees_padding: true}
        run: false
      - label: padding left out of the softmax
        replica: true
      - label: softmax over the history alone
  akt_softmax_assist17:
    model: akt
    replica: akt_unfixed
    dataset: assist17
    fold: 1
    steps:
      - label: softmax over the whole window, padding left out
        replica: true
      - label: softmax over the history alone
  # The released form, padding and all, at a size that a CPU can train.
  akt_softmax_small:
    model: akt
    replica: akt_unfixed
    dataset: assist15
    fold: 1
    steps:
      - label: released softmax, in a model of size 32 with 2 heads
        replica: true
        settings: {sees_padding: true, embedding: 32, heads: 2, feed_forward: 64, learning_rate: 0.003, halve_every: 10, max_epochs: 25}
      - label: softmax over the history alone, in the same model
        settings: {embedding: 32, heads: 2, feed_forward: 64, learning_rate: 0.003, halve_every: 10, max_epochs: 25}
  repeated_rows:
    model: dkt
    replica: dkt
    dataset: assist09_akt
    fold: 1
    steps:
      - label: one row per skill, scored in cold chunks
        procedure: {row_per_skill: true, scoring: cold}
      - label: state carried through the history
        procedure: {row_per_skill: true}
      - label: one row per answer
  gikt_selection:
    model: gikt
    replica: gikt
    dataset: assist09
    fold: 1
    steps:
      - label: best test epoch, padded step scored
        settings: {patience: 10}
        procedure: {epoch_by: test_auc, scoring: cold_and_padded}
      - label: real steps only
        settings: {patience: 10}
        procedure: {epoch_by: test_auc, scoring: cold}
      - label: epoch chosen on a tenth of the training students
        procedure: {scoring: cold}
      - label: windows that overlap by half

kqn_analyses:
  simulated: {dataset: simulated, fold: 1, clusters: 4}
  assist09_akt: {dataset: assist09_akt, fold: 1, clusters: 14}

gate:
  tolerance: 0.005
  per_model: {dkt: 0.007} # from its spread over seeds
