"""gensim's skip-gram from a file, its fastest mode. Usage: CORPUS OUTPUT THREADS"""

import sys

from gensim.models import Word2Vec

if __name__ == "__main__":
    corpus_path, output_path, thread_count = sys.argv[1:]
    model = Word2Vec(
        corpus_file=corpus_path,
        sg=1,
        vector_size=300,
        window=10,
        min_count=10,
        negative=5,
        sample=1e-4,
        epochs=5,
        workers=int(thread_count),
    )
    model.wv.save_word2vec_format(output_path, binary=True)
