mod division;
mod elastic;
mod one_pass;
