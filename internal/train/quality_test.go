package train

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestDefaultsOnAdult(t *testing.T) {
	j := newJob(t, "../../examples/adult/train.csv.gz", "features.label=income", "data.test=../../examples/adult/test.csv.gz")
	if s := mustRun(t, j, options(t, 2)); !(*s.Test.AUC >= 0.922) || s.Test.Examples != 16281 {
		t.Errorf("AUC %g on %d rows", *s.Test.AUC, s.Test.Examples)
	}
}

// The benchmark "modes" has every mode, at full length.
func TestLooseModesOnAdult(t *testing.T) {
	for _, mode := range []string{
		"consistency: async, epochs: 2",
		"consistency: 'staleness:2', exchange: 8, send: values, epochs: 6",
		"lanes: 4, exchange: epoch, epochs: 10",
	} {
		j := newJob(t, "../../examples/adult/train.csv.gz", "features.label=income", "data.test=../../examples/adult/test.csv.gz", "training={"+mode+"}")
		o := layout(t, 0, 3, 1)
		auc := *mustRun(t, j, o).Test.AUC
		if t.Log(mode, auc); !(auc >= 0.915) {
			t.Errorf("%s: AUC %g", mode, auc)
		}
	}
}

// Each id is as often positive as negative, so only pairs tell anything.
func TestPairsAreLearnedByFMAndDeepFMButNotByLinear(t *testing.T) {
	pairs := func(seed uint64, n int) string {
		return table(t, seed, n, "user,item,noise,y", func(r *rand.Rand) string {
			user, item := r.IntN(60), r.IntN(60)
			return fmt.Sprintf("u%d,i%d,n%d,%d", user, item, r.IntN(10), (user+item)%4/2)
		})
	}
	path, test := pairs(1, 8000), pairs(2, 2000)
	for preset, within := range map[string][2]float64{"linear": {0.44, 0.56}, "fm": {0.99, 1}, "deepfm": {0.99, 1}} {
		j := newJob(t, path, "features.label=y", "data.test="+test, "model.preset="+preset, "training.epochs=12")
		if auc := *mustRun(t, j, options(t, 2)).Test.AUC; !(auc >= within[0] && auc <= within[1]) {
			t.Errorf("%s: AUC %g, want it within %v", preset, auc, within)
		}
	}
}

// A penalty that suits 30,000 rows would hide these pairs, which are weak and among many fields.
func TestWeakPairsAreLearnedFromMuchData(t *testing.T) {
	header := "y"
	for f := range 24 {
		header += fmt.Sprint(",f", f)
	}
	weak := func(seed uint64, n int) string {
		return table(t, seed, n, header, func(r *rand.Rand) string {
			cells, ids := "", make([]int, 24)
			for f := range ids {
				ids[f] = r.IntN(4)
				cells += ",v" + strconv.Itoa(ids[f])
			}
			return strconv.FormatBool(r.Float64() < 0.42+0.16*float64((ids[0]+ids[1])%2)) + cells
		})
	}
	j := newJob(t, weak(1, 150_000), "features.label=y", "data.test="+weak(2, 20_000), "model.preset=fm", "training.epochs=4")
	if auc := *mustRun(t, j, options(t, 2)).Test.AUC; !(auc > 0.56) { // the best possible is 0.58
		t.Errorf("AUC %g", auc)
	}
}

func TestEveryPresetLearnsEveryTask(t *testing.T) {
	path, test := clicks(t, 6, 3000), clicks(t, 7, 500)
	for _, preset := range []string{"linear", "fm", "deepfm", "dcn", "mlp"} {
		// Guessing gives 0.69, 1.1 and 1,400; the noise alone, 0.15, 0 and 300.
		for label, most := range map[string]float64{"y": 0.4, "k": 0.2, "v": 450} {
			others := slices.DeleteFunc([]string{"y", "k", "v"}, func(c string) bool { return c == label })
			j := newJob(t, path, "features.label="+label, fmt.Sprintf("features.ignore=[%s, %s]", others[0], others[1]),
				"data.test="+test, "model.preset="+preset, "training.epochs=8")
			if loss := mustRun(t, j, options(t, 2)).Test.Loss(); !(loss <= most) {
				t.Errorf("%s on %s: loss %g, want at most %g", preset, label, loss, most)
			}
		}
	}
}
