# Two towers with the same parameters each score a search result, and learn
# that the left one is better. See README.md.
data:
  train: query-pairs.tsv.gz
  holdout: none
features:
  label: label
  task: ranking
  columns:
    - {name: slot0, kind: sequence}
    - {name: slot1, kind: sequence}
    - {name: slot2, kind: sequence}
    - {name: slot3, kind: sequence}
    - {name: slot4, kind: sequence}
    - {name: slot5, kind: sequence}
    - {name: slot6, kind: sequence}
    - {name: slot7, kind: sequence}
training:
  epochs: 1
  batch: 100
  lanes: 4
model:
  layers:
    # The left tower
    - {name: left_words0, type: embedding, columns: [slot0], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: left_state0, type: recurrent, inputs: [left_words0], pool: last, share: reader}
    - {name: left_words1, type: embedding, columns: [slot1], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: left_state1, type: recurrent, inputs: [left_words1], pool: last, share: reader}
    - {name: left_words2, type: embedding, columns: [slot2], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: left_state2, type: recurrent, inputs: [left_words2], pool: last, share: reader}
    - {name: left_words3, type: embedding, columns: [slot3], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: left_state3, type: recurrent, inputs: [left_words3], pool: last, share: reader}
    - {name: left_states, type: concat, inputs: [left_state0, left_state1, left_state2, left_state3]}
    - {name: left_hidden1, type: dense, inputs: [left_states], units: 96, activation: tanh, share: hidden1}
    - {name: left_hidden2, type: dense, inputs: [left_hidden1], units: 96, activation: tanh, share: hidden2}
    - {name: left_score, type: dense, inputs: [left_hidden2], units: 1, bias: false, share: score}
    # The right tower. `share` makes it the same as the left.
    - {name: right_words0, type: embedding, columns: [slot4], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: right_state0, type: recurrent, inputs: [right_words0], pool: last, share: reader}
    - {name: right_words1, type: embedding, columns: [slot5], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: right_state1, type: recurrent, inputs: [right_words1], pool: last, share: reader}
    - {name: right_words2, type: embedding, columns: [slot6], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: right_state2, type: recurrent, inputs: [right_words2], pool: last, share: reader}
    - {name: right_words3, type: embedding, columns: [slot7], rows: 1451594, dim: 128, pool: none, share: words}
    - {name: right_state3, type: recurrent, inputs: [right_words3], pool: last, share: reader}
    - {name: right_states, type: concat, inputs: [right_state0, right_state1, right_state2, right_state3]}
    - {name: right_hidden1, type: dense, inputs: [right_states], units: 96, activation: tanh, share: hidden1}
    - {name: right_hidden2, type: dense, inputs: [right_hidden1], units: 96, activation: tanh, share: hidden2}
    - {name: right_score, type: dense, inputs: [right_hidden2], units: 1, bias: false, share: score}
    # A bias in the scores would cancel here.
    - {name: order, type: pair, inputs: [left_score, right_score]}
tables:
  optimizer: {rule: sgd, lr: 0.5}
  init: {kind: uniform, low: -0.1, high: 0.1}
tensors:
  optimizer: {rule: sgd, lr: 0.5}
